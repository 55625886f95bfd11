package conformance

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry/tests/conformance/ledger"
	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

var (
	focus   = flag.String("focus", "", "run only the tests whose names match this regular expression")
	workers = flag.Int("workers", 8, "how many tests run at once")
)

// maxBatch is how many tests share one run of the suite's program, whose start takes seconds.
const maxBatch = 5

func TestUpstream(t *testing.T) {
	focused, err := regexp.Compile(*focus)
	if err != nil || *workers < 1 {
		t.Fatalf("FOCUS must be a regular expression, and WORKERS at least 1: %v", err)
	}
	all := listTests(t)
	for _, s := range suites {
		t.Run(s.name, func(t *testing.T) {
			dir := filepath.Join(lab.Checkout(), "dist/conformance", s.name)
			if err := os.MkdirAll(dir, 0o755); err != nil {
				t.Fatal(err)
			}
			book, err := ledger.Open(filepath.Join(dir, "outcomes.jsonl"))
			if err != nil {
				t.Fatal(err)
			}
			names := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !s.picks(name) })
			if len(names) == 0 {
				t.Fatal("upstream has no such tests")
			}
			due := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
				if reason := obstacle(name); reason != "" {
					t.Logf("not run, as %s: %s", reason, name)
					return true
				}
				last, _ := book.Last(name)
				return last.Finished() || !focused.MatchString(name)
			})
			if len(due) > 0 {
				t.Logf("running %d of %d tests", len(due), len(names))
				newRunner(t, startCluster(t, s.cluster), book, dir).runAll(due)
			}
			summary := book.Summarise(names)
			if err := os.WriteFile(filepath.Join(dir, "summary.txt"), []byte(summary.String()), 0o644); err != nil {
				t.Error(err)
			}
			t.Logf("%s; see %s", summary.Counts(), dir)
		})
	}
}

func listTests(t *testing.T) (names []string) {
	report := filepath.Join(t.TempDir(), "report.json")
	list := exec.Command(built("e2e.test"), "--ginkgo.dry-run", "--ginkgo.focus=.", "--ginkgo.json-report="+report)
	if out, err := bounded.Output(list); err != nil {
		t.Fatalf("listing upstream's tests: %v\n%s", err, out)
	}
	specs, err := ledger.ParseReport(read(t, report))
	if err != nil {
		t.Fatal(err)
	}
	for _, spec := range specs {
		names = append(names, spec.Name)
	}
	// By hash, so that a batch does not hold only the slow tests of one topic.
	slices.SortFunc(names, func(a, b string) int { return strings.Compare(fileName(a), fileName(b)) })
	return slices.Compact(names)
}

func fileName(test string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(test))) }

// runner runs tests from a client host, and records each outcome.
type runner struct {
	t       *testing.T
	client  *lab.Host
	book    *ledger.Ledger
	dir     string
	version string
}

func newRunner(t *testing.T, client *lab.Host, book *ledger.Ledger, dir string) *runner {
	version, _, _ := strings.Cut(client.Run(t, "skerry version"), "\n")
	return &runner{t: t, client: client, book: book, dir: dir, version: strings.TrimPrefix(version, "skerry version ")}
}

func (r *runner) runAll(names []string) {
	var alone, shared []string
	for _, name := range names {
		if needsClusterAlone(name) {
			alone = append(alone, name)
		} else {
			shared = append(shared, name)
		}
	}
	var group errgroup.Group
	group.SetLimit(*workers)
	for len(shared) > 0 {
		// Batches shrink towards the end, so that the workers finish together.
		size := min(maxBatch, 1+len(shared)/(3**workers))
		batch := shared[:size]
		shared = shared[size:]
		group.Go(func() error { return r.run(batch) })
	}
	err := group.Wait()
	for batch := range slices.Chunk(alone, maxBatch) {
		err = errors.Join(err, r.run(batch))
	}
	if err != nil {
		r.t.Error(err)
	}
}

// batchLimit is longer than Ginkgo's own hour, after which it reports what it has.
const batchLimit = 90 * time.Minute

func (r *runner) run(batch []string) error {
	report := filepath.Join(r.dir, fileName(batch[0])+".json")
	defer func() { _ = os.Remove(report) }() // There may be none.
	args := []string{
		built("e2e.test"), "--provider=skeleton", "--num-nodes=2", "--kubeconfig=" + kubeconfig, "--kubectl-path=" + kubectl,
		"--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.json-report=" + report,
	}
	for _, name := range batch {
		args = append(args, "--ginkgo.focus=^Kubernetes e2e suite "+regexp.QuoteMeta(name)+"$")
	}
	process := r.client.Start(r.t, args...)
	select {
	case <-process.Exited():
	case <-time.After(batchLimit):
		process.Signal(syscall.SIGKILL)
		return fmt.Errorf("the suite ran for more than %v, and printed:\n%s", batchLimit, process.Output())
	}

	content, err := os.ReadFile(report)
	if err != nil {
		return fmt.Errorf("the suite left no report, and printed:\n%s", process.Output())
	}
	specs, err := ledger.ParseReport(content)
	for _, spec := range specs {
		if !slices.Contains(batch, spec.Name) {
			continue
		}
		if !spec.Ran() {
			return fmt.Errorf("the suite did not run %q, and printed:\n%s", spec.Name, process.Output())
		}
		spec.Skerry = r.version
		err = errors.Join(err, r.book.Record(spec.Outcome))
		if spec.Finished() {
			r.t.Logf("%s in %.0f s: %s", spec.State, spec.Seconds, spec.Name)
			continue
		}
		log := filepath.Join(r.dir, fileName(spec.Name)+".log")
		err = errors.Join(err, os.WriteFile(log, []byte(spec.Name+"\n"+spec.Reason+"\n"+spec.Log), 0o644))
		r.t.Errorf("%s in %.0f s: %s\nsee %s", spec.State, spec.Seconds, spec.Name, log)
	}
	return err
}

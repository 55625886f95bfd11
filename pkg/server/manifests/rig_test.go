package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"skerry/pkg/config"
	"skerry/pkg/health"
)

// doc is one object. extra goes into its metadata.
func doc(kind, name string, extra ...string) string {
	version := "v1"
	if kind == "CustomResourceDefinition" {
		version = "apiextensions.k8s.io/v1"
	}
	metadata := strings.Join(append([]string{"name: " + name}, extra...), "\n  ")
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata:\n  %s\n", version, kind, metadata)
}

func note(name, value string) string {
	return doc("ConfigMap", name) + "data:\n  value: " + value + "\n"
}

func notes(names ...string) (text string) {
	for _, name := range names {
		text += note(name, "one")
	}
	return text
}

// rig is a leader with a clock of its own, and the cluster that outlasts it.
type rig struct {
	*watcher
	t        *testing.T
	cluster  *fakeAPI
	now      time.Time
	logged   bytes.Buffer
	problems []health.Problem
}

// newRig applies files, given as name and content.
func newRig(t *testing.T, files ...string) *rig {
	r := &rig{t: t, cluster: &fakeAPI{objects: map[string]*unstructured.Unstructured{}}, now: time.Now()}
	server := httptest.NewServer(r.cluster)
	t.Cleanup(server.Close)
	r.watcher = &watcher{Deployer: Deployer{
		Directory: Directory(t.TempDir()), Server: "a", Admin: &rest.Config{Host: server.URL, QPS: -1},
		Log: slog.New(slog.NewTextHandler(&r.logged, nil)),
	}}
	r.write(files...)
	r.restart()
	r.mustReport()
	return r
}

func (r *rig) must(errs ...error) {
	r.t.Helper()
	if err := errors.Join(errs...); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) path(name string) string { return r.Directory.path(name) }

// write saves files in place, at the rig's time.
func (r *rig) write(files ...string) {
	r.now = r.now.Add(time.Second)
	for pair := range slices.Chunk(files, 2) {
		path := r.path(pair[0])
		r.must(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(pair[1]), 0o600),
			os.Chtimes(path, r.now, r.now))
	}
}

func (r *rig) run(duration time.Duration) {
	for end := r.now.Add(duration); r.now.Before(end); r.now = r.now.Add(pollInterval) {
		r.problems = slices.Concat(slices.Collect(maps.Values(r.step(r.t.Context(), r.now)))...)
	}
}

// wait outlasts every delay but that for a program which keeps a file open.
func (r *rig) wait() { r.run(pruneDelay + lastRetry + 5*pollInterval) }

func (r *rig) save(files ...string) {
	r.write(files...)
	r.wait()
}

func (r *rig) restart(disabled ...config.Component) {
	r.Disabled = disabled
	w, err := r.newWatcher()
	r.must(err)
	r.watcher = w
	r.wait()
}

// copyOut makes another server's directory from the files as they are now.
func (r *rig) copyOut() Directory {
	dir := r.t.TempDir()
	r.must(os.CopyFS(dir, os.DirFS(string(r.Directory))), filepath.WalkDir(dir,
		func(path string, _ os.DirEntry, err error) error {
			return errors.Join(err, os.Chtimes(path, r.now, r.now))
		}))
	return Directory(dir)
}

func (r *rig) failOver(to Directory) {
	r.Directory, r.Server = to, "b"
	r.restart()
}

func (r *rig) mustHaveDeleted(names ...string) {
	r.t.Helper()
	if got := slices.Sorted(slices.Values(r.cluster.deleted)); !slices.Equal(got, names) {
		r.t.Errorf("deleted %v, want %v; the problems are %v", got, names, r.problems)
	}
	for _, name := range names {
		if !regexp.MustCompile(`(pruned|deleted) \w+ (\w+/)?` + name + `\b`).Match(r.logged.Bytes()) {
			r.t.Errorf("the log does not name %s:\n%s", name, &r.logged)
		}
	}
}

// mustReport with no patterns means that there is no problem.
func (r *rig) mustReport(patterns ...string) {
	r.t.Helper()
	var all string
	for _, problem := range r.problems {
		all += fmt.Sprintf("%s: %v\n", problem.Code, problem)
	}
	if len(patterns) == 0 {
		patterns = []string{"^$"}
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(all) {
			r.t.Errorf("%q is not among the problems:\n%s", pattern, all)
		}
	}
}

func (r *rig) mustHaveValue(name, want string) {
	r.t.Helper()
	o := r.cluster.objects["configmaps/default/"+name]
	if o == nil || fmt.Sprint(o.Object["data"]) != "map[value:"+want+"]" {
		r.t.Errorf("%s is %v, want the value %s; the problems are %v", name, o, want, r.problems)
	}
}

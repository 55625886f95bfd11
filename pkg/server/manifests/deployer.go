package manifests

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/prune"
)

const (
	pollInterval = time.Second
	lastRetry    = 15 * time.Second
	source       = "manifests"
)

// Deployer keeps the cluster in step with a directory.
type Deployer struct {
	Directory Directory
	// Server is this server's name.
	Server   string
	Disabled []config.Component
	Admin    *rest.Config
	Problems *health.Tracker
	Log      *slog.Logger
}

// watcher is a deployer at work.
type watcher struct {
	Deployer
	api   kubernetes.Interface
	files map[string]*file
	// started is the time of the first look.
	started time.Time
	// deleted names the files that the user was seen to delete, until their histories say so.
	deleted []string
	// resolved lists the files and their versions, latest first, as they were when clashes were last resolved.
	resolved []string
	// listErr is why the last look at the directory may have missed files.
	listErr       error
	foundDisabled bool
}

func (d Deployer) newWatcher() (*watcher, error) {
	api, err := kubernetes.NewForConfig(d.Admin)
	return &watcher{Deployer: d, api: api, files: map[string]*file{}}, err
}

// Run applies each file at the start and when it has changed, until ctx ends.
func (d Deployer) Run(ctx context.Context) error {
	var reported map[string][]health.Problem
	report := func(now map[string][]health.Problem) {
		for name := range reported {
			d.Problems.Set(source+"/"+name, now[name]...)
		}
		for name, problems := range now {
			d.Problems.Set(source+"/"+name, problems...)
		}
		reported = now
	}
	defer report(nil)
	w, err := d.newWatcher()
	if err != nil {
		return err
	}
	_ = os.MkdirAll(string(d.Directory), 0o700) // Listing reports what is in its way, and can do without it.
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, pollInterval) {
		if problems := w.step(ctx, time.Now()); ctx.Err() == nil {
			report(problems)
		}
	}
	return nil
}

// step prunes before it applies, which may take long, so that it prunes by a fresh look at all files. It
// returns the problems by file, and under "" those of the whole directory.
func (w *watcher) step(ctx context.Context, now time.Time) map[string][]health.Problem {
	var problems []health.Problem
	if err := w.findDisabled(ctx, now); err != nil {
		problems = append(problems, health.New("manifest", "looking for the objects of disabled manifests: %v", err).
			Fix("skerry keeps trying"))
	}
	if w.look(now); w.listErr != nil {
		problems = append(problems, health.New("manifest", "reading the manifests directory: %v", w.listErr).
			Fix("mount what is missing, or remove what cannot be read from %s; until then nothing is pruned", w.Directory))
	}
	if err := w.noteDeleted(ctx); err != nil {
		w.Log.Debug("a deleted manifest cannot be noted yet", "error", err)
	}
	w.resolveClashes()
	w.prune(ctx, now)
	w.apply(ctx, now)
	byFile := map[string][]health.Problem{"": problems}
	for _, f := range w.present() {
		for _, problem := range []*health.Problem{f.problem, f.kept, f.clash, w.droppedFrom(f)} {
			if problem != nil && !f.skipped {
				byFile[f.name] = append(byFile[f.name], *problem)
			}
		}
	}
	return byFile
}

func (w *watcher) look(now time.Time) {
	var found listing
	found, w.listErr = w.Directory.list()
	for name, f := range w.files {
		if _, exists := found.files[name]; exists || f.disabled {
			continue
		}
		if f.missing = true; now.Sub(f.lastSeen) <= replaceTime {
			continue
		}
		// If its directory has gone too, it may be on a disk that is not mounted.
		if delete(w.files, name); w.listErr == nil && found.directories[path.Dir(name)] == f.parent {
			w.deleted = append(w.deleted, name)
		}
	}
	for name, stamp := range found.files {
		if disabled(name, w.Disabled) {
			continue
		}
		f, parent, skipped := w.files[name], found.directories[path.Dir(name)], found.skipped[path.Base(name)]
		if f == nil || f.displacedBy(stamp, parent) {
			w.files[name] = &file{
				name: name, parent: parent, device: stamp.device, stamp: stamp, stampedAt: now, lastSeen: now, skipped: skipped,
				edited: !w.started.IsZero() && time.Unix(stamp.modified.Unix()).After(w.started),
			}
			continue
		}
		if f.skipped && !skipped {
			f.applied, f.pruneAt = false, now.Add(pruneDelay)
		}
		f.parent, f.skipped = parent, skipped
		f.look(w.Directory, now, stamp)
	}
	if w.started.IsZero() {
		w.started = now
	}
}

// present returns the files that are there now, by name.
func (w *watcher) present() []*file {
	var files []*file
	for _, name := range slices.Sorted(maps.Keys(w.files)) {
		if !w.files[name].missing {
			files = append(files, w.files[name])
		}
	}
	return files
}

// findDisabled goes by the records, so it also finds what a file that is gone has made.
func (w *watcher) findDisabled(ctx context.Context, now time.Time) error {
	if w.foundDisabled || len(w.Disabled) == 0 {
		return nil
	}
	records, err := w.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).
		List(ctx, metav1.ListOptions{LabelSelector: recordLabel})
	if err != nil {
		return err
	}
	for _, record := range records.Items {
		if name := record.Data["file"]; disabled(name, w.Disabled) {
			w.files[name] = &file{name: name, disabled: true, read: true, applied: true, pruneAt: now}
		}
	}
	w.foundDisabled = true
	return nil
}

// job is one file in one pass. Its first error ends it.
type job struct {
	*file
	set     *set
	objects []object
	failure error
}

// apply takes all files that are due through each step together, so definitions come before their users.
func (w *watcher) apply(ctx context.Context, now time.Time) {
	var jobs []*job
	for _, f := range w.present() {
		if f.read && !f.applied && !f.skipped && !now.Before(f.applyAt) {
			jobs = append(jobs, &job{file: f})
		}
	}
	if len(jobs) == 0 {
		return
	}
	histories, historyErr := w.histories(ctx)
	for _, step := range []func(*job) error{
		func(j *job) (err error) {
			j.set, err = loadSet(ctx, w.api, j.name)
			return errors.Join(err, historyErr)
		},
		func(j *job) error { return w.prepare(ctx, j, histories) },
		func(j *job) error { return w.put(ctx, j, slices.DeleteFunc(slices.Clone(j.objects), needsGround)) },
		func(j *job) error { return w.put(ctx, j, j.objects) },
		func(j *job) error { return j.set.save(ctx, "applied") },
	} {
		for _, j := range jobs {
			if j.failure == nil {
				j.failure = step(j)
			}
		}
	}
	for _, j := range jobs {
		w.conclude(ctx, j, now)
	}
}

func needsGround(o object) bool {
	return o.ref().Kind != prune.CRD && o.ref().Kind != prune.Namespace
}

func (w *watcher) prepare(ctx context.Context, j *job, histories map[string]history) error {
	switch {
	case j.err != nil:
		return j.err
	case j.good.blank && len(histories[j.name].Objects) > 0 && !histories[j.name].Deleted:
		return errBlank
	}
	if err := w.checkFresh(j.file, histories); err != nil {
		return err
	}
	// Parsed objects are too large to keep between edits.
	content, err := parse(j.good.content)
	if err != nil {
		return err
	}
	j.objects = slices.DeleteFunc(content.objects, func(o object) bool { return j.yields[o.ref()] != "" })
	if err := w.remember(ctx, j.file, histories[j.name]); err != nil {
		return err
	}
	return j.set.note(ctx, j.objects)
}

func (w *watcher) conclude(ctx context.Context, j *job, now time.Time) {
	file := w.Directory.path(j.name)
	if j.failure == nil {
		w.Log.Debug("applied " + file)
		j.applied, j.failing, j.problem = true, health.Grace{}, nil
		return
	}
	again := j.failedAgain(now)
	j.applyAt = now.Add(j.retry.Step())
	// The API takes a moment to serve a kind that was just defined.
	if !again && (j.objects != nil || j.set == nil) {
		return
	}
	status := fmt.Sprintf("%.*s", maxStatus, j.failure)
	j.problem = new(health.New("manifest", "%s: %s", file, status).
		Fix("correct the file; until then nothing that it made is pruned"))
	if _, stale := errors.AsType[staleError](j.failure); stale {
		j.problem = new(health.New("manifest-stale", "%s: %s", file, status).
			Fix("copy the later file here, or run `touch %s` to apply this one", health.Shell(file)))
	}
	j.kept = nil
	if j.set != nil {
		_ = j.set.save(ctx, status) // The problem says the same, and the next try saves it again.
	}
}

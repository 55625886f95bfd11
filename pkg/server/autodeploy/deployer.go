package autodeploy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/rancher/wrangler/v3/pkg/apply"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
)

const (
	pollInterval = time.Second
	lastRetry    = 15 * time.Second
	maxStatus    = 1000
	source       = "manifests"
)

// Deployer keeps the cluster in step with a folder.
type Deployer struct {
	Folder   Folder
	Disabled []config.Component
	Admin    *rest.Config
	Board    *health.Board
	Log      *slog.Logger
}

// progress is how far one version of a file has come.
type progress struct {
	stamp    stamp
	applied  bool
	failures int
	due      time.Time
	problem  *health.Problem
}

// job is one file in one pass. Its first error ends it.
type job struct {
	set
	objects []object
	loaded  bool
	err     error
}

// Run applies each file at the start and when it has changed, until ctx ends.
func (d Deployer) Run(ctx context.Context) error {
	defer d.Board.Set(source)
	api, err := kubernetes.NewForConfig(d.Admin)
	if err != nil {
		return err
	}
	_ = os.MkdirAll(string(d.Folder), 0o700)
	files := map[string]*progress{}
	for cleared := len(d.Disabled) == 0; ctx.Err() == nil; lifecycle.Sleep(ctx, pollInterval) {
		var problems []health.Problem
		if !cleared {
			if err := d.removeDisabled(ctx, api); err != nil {
				problems = append(problems, health.New("manifest", "removing the objects of a disabled manifest: %v", err).Fix("skerry keeps trying"))
			}
			cleared = len(problems) == 0
		}
		found, err := d.Folder.list()
		if err != nil {
			problems = append(problems, health.New("manifest", "reading the manifests folder: %v", err).Fix("make %s a readable folder", d.Folder))
		}
		due := d.due(files, found)
		for _, j := range d.apply(ctx, api, due) {
			d.conclude(ctx, j, files[j.file])
		}
		for _, file := range slices.Sorted(maps.Keys(files)) {
			if problem := files[file].problem; problem != nil {
				problems = append(problems, *problem)
			}
		}
		if ctx.Err() == nil {
			d.Board.Set(source, problems...)
		}
	}
	return nil
}

// due takes a file only once two looks agree: half of one would prune the other half.
func (d Deployer) due(files map[string]*progress, found listing) []string {
	maps.DeleteFunc(files, func(file string, _ *progress) bool {
		_, exists := found.files[file]
		return !exists
	})
	var due []string
	for _, file := range slices.Sorted(maps.Keys(found.files)) {
		switch known, now := files[file], found.files[file]; {
		case disabled(file, d.Disabled):
		case known == nil:
			files[file] = &progress{stamp: now}
		case known.stamp != now:
			*known = progress{stamp: now, problem: known.problem}
		case !known.applied && time.Now().After(known.due):
			due = append(due, file)
		}
	}
	return due
}

// newApplier starts afresh, since wrangler never forgets a kind that it has looked up.
func (d Deployer) newApplier(api kubernetes.Interface) apply.Apply {
	return apply.New(api.Discovery(), apply.NewClientFactory(d.Admin))
}

// apply takes all files through each step together. So definitions come before their users, and an
// object that moves between files has its new owner before the old one prunes.
func (d Deployer) apply(ctx context.Context, api kubernetes.Interface, files []string) []*job {
	var jobs []*job
	for _, file := range files {
		jobs = append(jobs, &job{set: set{file: file, api: api, applier: d.newApplier(api)}})
	}
	for _, step := range []func(*job) error{
		func(j *job) error { return d.read(ctx, j) },
		func(j *job) error { return j.note(ctx, j.objects) },
		func(j *job) error { return j.put(ctx, slices.DeleteFunc(slices.Clone(j.objects), needsGround)) },
		func(j *job) error { return j.put(ctx, j.objects) },
		func(j *job) error { return j.prune(ctx, j.objects) },
	} {
		for _, j := range jobs {
			if j.err == nil {
				j.err = step(j)
			}
		}
	}
	return jobs
}

func needsGround(o object) bool {
	return o.GetKind() != "CustomResourceDefinition" && o.GetKind() != "Namespace"
}

func (d Deployer) read(ctx context.Context, j *job) error {
	content, err := d.Folder.read(j.file)
	if loadErr := j.load(ctx); loadErr != nil {
		return loadErr
	}
	if j.loaded = true; err == nil {
		j.objects, err = parse(j.file, content)
	}
	return err
}

func (d Deployer) conclude(ctx context.Context, j *job, p *progress) {
	if j.err == nil {
		j.err = j.save(ctx, "applied")
	}
	if j.err == nil {
		d.Log.Debug("applied " + d.Folder.path(j.file))
		p.applied, p.problem = true, nil
		return
	}
	p.failures++
	p.due = time.Now().Add(min(time.Duration(p.failures-1)*pollInterval, lastRetry))
	// The API takes a moment to serve a kind that was just defined.
	if p.failures == 1 && (j.objects != nil || !j.loaded) {
		return
	}
	status := fmt.Sprintf("%.*s", maxStatus, j.err)
	p.problem = new(health.New("manifest", "%s: %s", d.Folder.path(j.file), status).Fix("correct the file; until then nothing that it made is pruned"))
	if j.loaded {
		_ = j.save(ctx, status)
	}
}

// removeDisabled goes by the records, so it also finds what a file that is gone has made.
func (d Deployer) removeDisabled(ctx context.Context, api kubernetes.Interface) error {
	records, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: recordLabel})
	if err != nil {
		return err
	}
	for _, record := range records.Items {
		if file := record.Data["file"]; disabled(file, d.Disabled) {
			err = errors.Join(err, (&set{file: file, api: api, applier: d.newApplier(api)}).remove(ctx))
		}
	}
	return err
}

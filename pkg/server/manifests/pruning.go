package manifests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"skerry/pkg/health"
	"skerry/pkg/prune"
)

// writerTimeout is how long pruning waits for a program that has a file open for writing.
const writerTimeout = 2 * time.Minute

// round is one pass of pruning.
type round struct {
	*watcher
	client *prune.Client
	// applied holds what each file had when it was last applied, by whichever server.
	applied map[string]history
}

// prune acts only while the whole directory is at rest, since any file may declare an object.
func (w *watcher) prune(ctx context.Context, now time.Time) {
	due := slices.DeleteFunc(w.present(), func(f *file) bool {
		return !f.applied || f.skipped || f.pruneAt.IsZero() || now.Before(f.pruneAt)
	})
	if len(due) == 0 || w.listErr != nil || !w.atRest(now) {
		return
	}
	r, roundErr := w.newRound(ctx)
	for _, f := range due {
		var kept []prune.Kept
		err := roundErr
		if err == nil {
			kept, err = r.pruneFile(ctx, f)
		}
		f.pruneAt = now.Add(lastRetry)
		switch path := w.Directory.path(f.name); {
		case err != nil:
			// An object that changed while it was judged needs just one more try.
			if !f.failedAgain(now) {
				f.pruneAt = now
				continue
			}
			f.kept = new(health.New("manifest", "%s: pruning: %.*s", path, maxStatus, err).Fix("skerry keeps trying"))
		case len(kept) > 0:
			f.failing, f.kept = health.Grace{}, new(keptProblem(path, f.disabled, kept))
		default:
			f.failing, f.kept, f.pruneAt = health.Grace{}, nil, time.Time{}
		}
	}
}

func (w *watcher) atRest(now time.Time) bool {
	for _, f := range w.files {
		if f.missing || !f.read || now.Sub(f.stampedAt) < writerTimeout && w.Directory.beingWritten(f.name) {
			return false
		}
	}
	return true
}

func (w *watcher) newRound(ctx context.Context) (round, error) {
	client, clientErr := prune.NewClient(ctx, w.Admin)
	histories, err := w.histories(ctx)
	return round{watcher: w, client: client, applied: histories}, errors.Join(clientErr, err)
}

// pruneFile deletes what an edit has taken out of a file, and returns what else the file no longer has.
func (r round) pruneFile(ctx context.Context, f *file) ([]prune.Kept, error) {
	s, err := loadSet(ctx, r.api, f.name)
	if err != nil {
		return nil, err
	}
	members, err := s.members(ctx, r.client)
	var kept []prune.Kept
	inUse, pending := map[schema.GroupKind]bool{}, declared{}
	for _, o := range members {
		if f.declares(o.Ref) || o.Pinned() || r.handOver(f, o.Ref) {
			inUse[o.Kind] = true
			continue
		}
		reason, failure := r.whyKeep(ctx, f, o)
		if failure == nil && reason == "" {
			if failure = r.client.Delete(ctx, o); failure == nil {
				r.Log.Info(fmt.Sprintf("pruned %s: %s %s", o.Ref, r.Directory.path(f.name), lossOf(f.disabled)))
				continue
			}
		}
		if f.earlier.has(o.Ref) {
			pending[o.Ref] = ""
		}
		inUse[o.Kind], kept, err = true, append(kept, prune.Kept{Ref: o.Ref, Reason: reason}), errors.Join(err, failure)
	}
	if err != nil {
		return nil, err
	}
	f.earlier = pending
	return kept, r.record(ctx, f, s, inUse, kept)
}

// handOver reports whether another file declares the object, and has that file take it over.
func (r round) handOver(from *file, live prune.Ref) bool {
	for _, f := range r.present() {
		if f != from && f.declares(live) {
			if from.disabled || from.earlier.has(live) {
				f.applied = false
			}
			return true
		}
	}
	return false
}

func (r round) whyKeep(ctx context.Context, from *file, o prune.Object) (string, error) {
	for _, f := range r.present() {
		if f.mayDeclare(o.Ref) {
			return f.name + ", which is not understood, may declare it", nil
		}
		if f.good != nil && f.good.objects.within(o.Ref) {
			return f.name + " declares objects that may go with it", nil
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.applied)) {
		h := r.applied[name]
		renamed := r.files[name] == nil && r.applied[from.name].continues(h)
		if name == from.name || h.Deleted || renamed || disabled(name, r.Disabled) {
			continue
		}
		if objects := h.objects(); objects.has(o.Ref) || objects.within(o.Ref) {
			return name + " needed it when that file was last applied", nil
		}
	}
	switch {
	case !from.disabled && !from.earlier.has(o.Ref):
		return "this server did not see it taken out", nil
	case o.Release() != "":
		return "the Helm release " + o.Release() + " has it now", nil
	}
	return r.client.WhyKeep(ctx, o)
}

// record drops the kinds of which the set has no object left, and notes what was kept.
func (r round) record(ctx context.Context, f *file, s *set, inUse map[schema.GroupKind]bool, kept []prune.Kept) error {
	if f.disabled && len(kept) == 0 {
		return s.forget(ctx)
	}
	status, known, keptBefore := "disabled", len(s.kinds), s.kept
	if !f.disabled {
		status = "applied"
		for ref := range f.good.objects {
			inUse[ref.Kind] = true
		}
	}
	s.kinds = slices.DeleteFunc(s.kinds, func(kind schema.GroupVersionKind) bool { return !inUse[kind.GroupKind()] })
	if s.kept = ""; len(kept) > 0 {
		s.kept = keptProblem(f.name, f.disabled, kept).Error()
	}
	if len(s.kinds) == known && s.kept == keptBefore {
		return nil
	}
	return s.save(ctx, status)
}

func lossOf(disabled bool) string {
	if disabled {
		return "is disabled"
	}
	return "no longer has it"
}

func keptProblem(file string, disabled bool, kept []prune.Kept) health.Problem {
	names, command := prune.Describe(kept)
	cause := "%s no longer has these, and skerry kept them: %s"
	if disabled {
		cause = "%s is disabled, and skerry kept these: %s"
	}
	return health.New("manifest-kept", cause, file, names).
		Fix("to delete them, with any data, run `%s`; to keep one, declare it again or label it %s=false",
			command, prune.ForbidLabel)
}

package manifests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"skerry/pkg/prune"
)

const (
	historyLabel = "skerry.io/manifest-history"
	maxVersions  = 200
	// maxListed keeps a history within a Secret's size.
	maxListed = 2000
)

// history is which versions of a file the cluster has had, from whichever server. It is kept in a
// Secret, since a digest would let a reader test guesses at a password in the file.
type history struct {
	File string `json:"file"`
	// Digests end with that of the version applied last. The other fields are about that version.
	Digests  []string  `json:"digests"`
	Modified time.Time `json:"modified"`
	Objects  []listed  `json:"objects"`
	// Last is the last object, and EndsLine says whether the file ended with a newline.
	Last     prune.Ref `json:"last"`
	EndsLine bool      `json:"endsLine"`
	// Origin names the server and the directory that had the file.
	Origin string `json:"origin"`
	// Deleted says that the file was seen to be deleted, and so declares nothing any more.
	Deleted bool `json:"deleted,omitempty"`
}

type listed struct {
	prune.Ref
	Digest string
}

func (h history) objects() declared {
	objects := declared{}
	for _, o := range h.Objects {
		objects[o.Ref] = o.Digest
	}
	return objects
}

func (h history) isAt(v *version) bool {
	return len(h.Digests) > 0 && h.Digests[len(h.Digests)-1] == v.digest
}

// continues reports whether h has had other's last version, as a file has that was renamed.
func (h history) continues(other history) bool {
	return len(other.Digests) > 0 && slices.Contains(h.Digests, other.Digests[len(other.Digests)-1])
}

// histories leaves out one that is damaged, which the next apply writes anew.
func (w *watcher) histories(ctx context.Context) (map[string]history, error) {
	list, err := w.api.CoreV1().Secrets(metav1.NamespaceSystem).
		List(ctx, metav1.ListOptions{LabelSelector: historyLabel})
	if err != nil {
		return nil, err
	}
	all := map[string]history{}
	for _, secret := range list.Items {
		var h history
		if json.Unmarshal(secret.Data["history"], &h) == nil {
			all[h.File] = h
		}
	}
	return all, nil
}

// remember adds the version that is about to be applied to its file's history.
func (w *watcher) remember(ctx context.Context, f *file, before history) error {
	if before.isAt(f.good) && !before.Deleted && before.Origin == w.origin(f) {
		return nil
	}
	digests := slices.DeleteFunc(slices.Clone(before.Digests), func(d string) bool { return d == f.good.digest })
	digests = append(digests[max(0, len(digests)-maxVersions+1):], f.good.digest)
	h := history{
		File: f.name, Digests: digests, Modified: f.modified, Origin: w.origin(f),
		Last: f.good.last, EndsLine: endsLine(f.good.content),
	}
	// A copy of the same version may have been made later than the next version was written.
	if before.isAt(f.good) && !before.Deleted {
		h.Modified = before.Modified
	}
	for ref, digest := range f.good.objects {
		if len(h.Objects) < maxListed {
			h.Objects = append(h.Objects, listed{ref, digest})
		}
	}
	return w.saveHistory(ctx, h)
}

func (w *watcher) origin(f *file) string { return fmt.Sprintf("%s/%d", w.Server, f.parent.inode) }

// noteDeleted lets go of the objects that deleted files have declared.
func (w *watcher) noteDeleted(ctx context.Context) error {
	if len(w.deleted) == 0 {
		return nil
	}
	all, err := w.histories(ctx)
	for _, name := range w.deleted {
		if w.files[name] != nil {
			continue
		}
		if h, known := all[name]; known {
			h.Deleted = true
			err = errors.Join(err, w.saveHistory(ctx, h))
		}
		err = errors.Join(err, w.markDeleted(ctx, name))
	}
	if err == nil {
		w.deleted = nil
	}
	return err
}

// markDeleted keeps the record, by which the disable key can still find the file's objects.
func (w *watcher) markDeleted(ctx context.Context, name string) error {
	s, err := loadSet(ctx, w.api, name)
	switch {
	case err != nil:
		return err
	case len(s.kinds) == 0:
		return s.forget(ctx)
	}
	return s.save(ctx, "the file was deleted")
}

func (w *watcher) saveHistory(ctx context.Context, h history) error {
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	secret := coreapply.Secret(recordName(h.File), metav1.NamespaceSystem).
		WithLabels(map[string]string{historyLabel: "true"}).WithData(map[string][]byte{"history": encoded})
	_, err = w.api.CoreV1().Secrets(metav1.NamespaceSystem).Apply(ctx, secret, ownFields)
	return err
}

// staleError says why a copy of a file is not applied.
type staleError struct{ newer string }

func (e staleError) Error() string {
	return "this server's copy is not applied, because the cluster has " + e.newer
}

// checkFresh rejects a copy that would roll objects back, unless it was saved under this server's eyes.
func (w *watcher) checkFresh(f *file, all map[string]history) error {
	if f.edited {
		return nil
	}
	own := all[f.name]
	// An earlier version with a later time is a late copy, unless it has taken the place of the last one.
	lateCopy := slices.Contains(own.Digests, f.good.digest) && own.Origin != w.origin(f)
	if !own.isAt(f.good) && (lateCopy || own.Modified.After(f.modified)) {
		return staleError{"a later version of the file, saved " + own.Modified.UTC().Format(time.RFC3339)}
	}
	if own.EndsLine && !endsLine(f.good.content) && f.good.breaksOff(own.objects(), own.Last) {
		return errCut
	}
	if own.Deleted && lateCopy {
		return staleError{"seen the file deleted or renamed on another server"}
	}
	// Its objects may have moved to a file of which this server has no copy, or an earlier one.
	for _, name := range slices.Sorted(maps.Keys(all)) {
		other := w.files[name]
		current := other != nil && (other.disabled || other.good != nil && all[name].isAt(other.good))
		if current || other == f || all[name].Deleted || !all[name].Modified.After(f.modified) {
			continue
		}
		for _, o := range all[name].Objects {
			if digest, shared := f.good.objects[o.Ref]; shared && digest != o.Digest && f.yields[o.Ref] == "" {
				return staleError{fmt.Sprintf("a later version of %s %s, from %s", o.Kind.Kind, o.Name, name)}
			}
		}
	}
	return nil
}

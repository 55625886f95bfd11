package manifests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/prune"
)

// resolveClashes gives an object that files declare differently to the one that was saved last, so that
// the order of applying does not decide, and a backup copy undoes no edit.
func (w *watcher) resolveClashes() {
	files := slices.DeleteFunc(slices.Collect(maps.Values(w.files)), func(f *file) bool { return f.good == nil || f.skipped })
	slices.SortFunc(files, func(a, b *file) int { return cmp.Or(b.modified.Compare(a.modified), strings.Compare(b.name, a.name)) })
	order := make([]string, len(files))
	for i, f := range files {
		order[i] = f.name + "/" + f.good.digest
	}
	if slices.Equal(order, w.resolved) {
		return
	}
	w.resolved = order
	latest := map[prune.Ref]*file{}
	for _, f := range files {
		yields := map[prune.Ref]string{}
		for ref, digest := range f.good.objects {
			switch other := latest[ref]; {
			case other == nil:
				latest[ref] = f
			case other.good.objects[ref] != digest:
				yields[ref] = other.name
			}
		}
		if !maps.Equal(yields, f.yields) {
			f.yields, f.applied, f.clash = yields, false, w.clashProblem(f, yields)
		}
	}
}

func (w *watcher) clashProblem(f *file, yields map[prune.Ref]string) *health.Problem {
	if len(yields) == 0 {
		return nil
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(yields)), func(a, b prune.Ref) int { return strings.Compare(a.String(), b.String()) })
	more := ""
	if len(yields) > 1 {
		more = fmt.Sprintf(" (and so for %d more of its objects)", len(yields)-1)
	}
	return new(health.New("manifest-clash", "%s: its %s %s is not applied, because %s, which was saved later, has another%s",
		w.Directory.path(f.name), first.Kind.Kind, first.Name, yields[first], more).
		Fix("keep each object in one file, and backups outside %s", w.Directory))
}

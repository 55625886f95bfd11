// Package ignored words the reports about what a user has written and skerry does not act on: files, and fields of
// objects. The package that reads an input decides what it leaves out.
package ignored

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/health"
)

// FieldCode is that of a field, an annotation or a label without effect.
const FieldCode health.Code = "field-ignored"

// MaxNotes bounds what is said of one object.
const MaxNotes = 10

// pruneLabel may be on any object.
const pruneLabel = "skerry.io/prune"

// Field says that something in an object has no effect, and why. Finish it with Fix.
func Field(what, why string) health.Problem {
	return health.New(FieldCode, "%s is ignored: %s", what, why)
}

// Keys are those under skerry.io that have a meaning on one kind of object.
type Keys struct{ Annotations, Labels []string }

// Unknown reports an object's other annotations and labels under skerry.io.
func (k Keys) Unknown(object metav1.Object) []health.Problem {
	labels := append(slices.Clone(k.Labels), pruneLabel)
	notes := slices.Concat(
		unknownKeys(object.GetAnnotations(), "annotation", k.Annotations, "labels", labels),
		unknownKeys(object.GetLabels(), "label", labels, "annotations", k.Annotations))
	return notes[:min(len(notes), MaxNotes)]
}

func unknownKeys(
	given map[string]string, kind string, known []string, elsewhere string, others []string,
) (notes []health.Problem) {
	for _, key := range slices.Sorted(maps.Keys(given)) {
		domain, name, _ := strings.Cut(key, "/")
		own := name != "" && (domain == "skerry.io" || strings.HasSuffix(domain, ".skerry.io"))
		switch {
		case slices.Contains(known, key):
		case slices.Contains(others, key):
			notes = append(notes, Field(kind+" "+key, "skerry looks for it among the "+elsewhere).Fix("move it there"))
		case own:
			note := Field(kind+" "+key, "it means nothing on this kind of object").Fix("remove it")
			if meant := meantBy(name, slices.Concat(known, others)); meant != "" {
				note = note.Fix("did you mean %s?", meant)
			}
			notes = append(notes, note)
		}
	}
	return notes
}

// meantBy compares names without their domain, which would make all keys look alike.
func meantBy(name string, keys []string) string {
	var names []string
	for _, key := range keys {
		if known, own := strings.CutPrefix(key, "skerry.io/"); own {
			if strings.HasSuffix(known, "-"+name) {
				return key
			}
			names = append(names, known)
		}
	}
	if near, found := Nearest(name, names); found {
		return "skerry.io/" + near
	}
	return ""
}

package manifests

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/prune"
)

// declared maps the objects of a file to digests of their content. Each has a namespace, since only
// the cluster knows which kinds have none.
type declared map[prune.Ref]string

// has takes the name of an object in the cluster.
func (d declared) has(live prune.Ref) bool {
	if live.Namespace != "" {
		_, found := d[live]
		return found
	}
	for ref := range d {
		if ref.Kind == live.Kind && ref.Name == live.Name {
			return true
		}
	}
	return false
}

// within reports whether any of the objects may be deleted with a Namespace or a CRD.
func (d declared) within(live prune.Ref) bool {
	return live.HoldsData() && slices.ContainsFunc(slices.Collect(maps.Keys(d)), live.Contains)
}

func (o object) ref() prune.Ref {
	namespace := cmp.Or(o.GetNamespace(), metav1.NamespaceDefault)
	return prune.Ref{Kind: o.GroupVersionKind().GroupKind(), Namespace: namespace, Name: o.GetName()}
}

// version is a file's content at one time, understood to its end.
type version struct {
	content []byte
	// digest is the same for two copies that differ only in comments, layout or encoding.
	digest  string
	objects declared
	last    prune.Ref
	blank   bool
}

func newVersion(content []byte) (*version, error) {
	file, err := parse(content)
	if err != nil {
		return nil, err
	}
	v, whole := &version{content: content, objects: declared{}, blank: file.blank}, sha256.New()
	for _, o := range file.objects {
		encoded, err := o.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", o.line, err)
		}
		sum := sha256.Sum256(encoded)
		v.last, v.objects[o.ref()] = o.ref(), fmt.Sprintf("%.8x", sum)
		whole.Write(sum[:])
	}
	v.digest = fmt.Sprintf("%.8x", whole.Sum(nil))
	return v, nil
}

// cutFrom reports whether v looks like a save of before that stopped early, as on a full disk. Most
// beginnings of a YAML file are valid YAML.
func (v *version) cutFrom(before *version) bool {
	if len(before.objects) == 0 {
		return false
	}
	rest, isPrefix := bytes.CutPrefix(before.content, v.content)
	midLine := endsLine(before.content) && !endsLine(v.content)
	if isPrefix && midLine && len(bytes.Trim(rest[:1], "\r\n")) > 0 {
		return true
	}
	return (isPrefix || midLine) && v.breaksOff(before.objects, before.last)
}

// breaksOff reports whether v ends in an object that has changed, and lacks the one that used to come last.
func (v *version) breaksOff(before declared, last prune.Ref) bool {
	return before[v.last] != "" && before[v.last] != v.objects[v.last] && !v.objects.has(last)
}

// endsLine allows for the second byte of a newline in UTF-16.
func endsLine(content []byte) bool {
	return bytes.HasSuffix(bytes.TrimSuffix(content, []byte{0}), []byte("\n"))
}

package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/cli-runtime/pkg/resource"
)

// object is one of a file's objects, and the line at which its document starts.
type object struct {
	*unstructured.Unstructured
	line int
}

// parsed is a file that was understood to its end.
type parsed struct {
	objects []object
	// blank means that it has no document, not even an empty List.
	blank bool
}

// decode turns a file into UTF-8 as kubectl does.
func decode(content []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	return text, err
}

// parse returns all of a file's objects, as kubectl reads them, or none. Its errors name a line, and
// quote no value.
func parse(content []byte) (parsed, error) {
	text, err := decode(content)
	if err != nil {
		return parsed{}, err
	}
	lines, err := documentLines(text, !utf8.Valid(content))
	if err != nil {
		return parsed{}, err
	}
	docs, file := &documents{lines: lines}, parsed{blank: len(lines) == 0}
	// Without a final newline, the reader drops a last line that just fills its buffer.
	err = resource.NewLocalBuilder().Unstructured().Schema(docs).Flatten().
		Stream(bytes.NewReader(append(text, '\n')), "the document").Do().
		Visit(func(info *resource.Info, err error) error {
			if err != nil {
				return err
			}
			found := object{info.Object.(*unstructured.Unstructured), docs.line(docs.read - 1)}
			// What `kubectl get -o yaml` has saved would otherwise fit only the object that it was then.
			found.SetResourceVersion("")
			found.SetUID("")
			file.objects = append(file.objects, found)
			return docs.reject(checkObject(found.Unstructured))
		})
	switch {
	case docs.rejected != nil:
		return parsed{}, docs.rejected
	case err != nil && strings.Contains(err.Error(), "document separator"):
		return parsed{}, fmt.Errorf("line %d: kubectl takes only a comment after ---; "+
			"start the object on the next line", docs.line(docs.read))
	case err != nil && strings.HasPrefix(err.Error(), "error parsing"):
		return parsed{}, fmt.Errorf("line %d: %s", docs.line(docs.read), withoutValues(err))
	case err != nil:
		return parsed{}, fmt.Errorf("line %d: %w", docs.line(docs.read-1), err)
	case docs.read != len(lines):
		return parsed{}, fmt.Errorf("line %d: kubectl reads only %d of the file's %d documents; "+
			"put a line --- between them", docs.line(docs.read), docs.read, len(lines))
	}
	return file, nil
}

// documents follows kubectl's reader through a file. It sees each document first, since the reader's
// own errors would quote a whole Secret.
type documents struct {
	lines    []int
	read     int
	rejected error
}

func (d *documents) line(index int) int {
	if len(d.lines) == 0 {
		return 1
	}
	return d.lines[max(0, min(index, len(d.lines)-1))]
}

func (d *documents) reject(err error) error {
	if err != nil && d.rejected == nil {
		d.rejected = fmt.Errorf("line %d: %w", d.line(d.read-1), err)
	}
	return err
}

func (d *documents) ValidateBytes(data []byte) error {
	d.read++
	var doc unstructured.Unstructured
	if kubejson.Unmarshal(data, &doc.Object) != nil {
		return d.reject(errors.New("this is not a Kubernetes object"))
	}
	items, hasItems := doc.Object["items"]
	switch _, isSequence := items.([]any); {
	case !hasItems:
		return d.reject(checkObject(&doc))
	case !isSequence || !strings.HasSuffix(doc.GetKind(), "List"):
		return d.reject(errors.New("items must be a sequence, in a document whose kind is a List"))
	case doc.EachListItem(func(runtime.Object) error { return nil }) != nil:
		return d.reject(errors.New("an item of this List is not a Kubernetes object"))
	}
	return nil
}

func checkObject(o *unstructured.Unstructured) error {
	version, err := schema.ParseGroupVersion(o.GetAPIVersion())
	if err != nil || version.Version == "" || o.GetKind() == "" || o.GetName() == "" {
		return errors.New("an object needs apiVersion, kind and metadata.name, each as text")
	}
	namespace, _, err := unstructured.NestedFieldNoCopy(o.Object, "metadata", "namespace")
	if _, isText := namespace.(string); err != nil || namespace != nil && !isText {
		return fmt.Errorf("the namespace of %s must be text: put quotes around it", o.GetName())
	}
	// Apply would drop, without a word, all labels or annotations of which one is a number.
	for _, field := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", field); err != nil {
			return fmt.Errorf("the %s of %s must all be text: put quotes around numbers, true and false",
				field, o.GetName())
		}
	}
	return nil
}

package autodeploy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// object is one of a file's objects, and the line at which its document starts.
type object struct {
	*unstructured.Unstructured
	line int
}

type document struct {
	json []byte
	line int
}

var (
	newline       = []byte("\n")
	separator     = regexp.MustCompile(`(?m)^---(\s|$)`)
	leadingFiller = regexp.MustCompile(`^(---)?(\s|#.*)*`)
)

// parse returns all of a file's objects or none. Its errors name a line.
func parse(file string, content []byte) ([]object, error) {
	split := splitYAML
	if strings.EqualFold(path.Ext(file), ".json") {
		split = splitJSON
	}
	documents, err := split(bytes.TrimPrefix(content, []byte("\ufeff")))
	if err != nil {
		return nil, err
	}
	var objects []object
	for _, doc := range documents {
		var value any
		err := kubejson.Unmarshal(doc.json, &value)
		if err == nil && value != nil {
			objects, err = appendObjects(objects, value, doc.line)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", doc.line, err)
		}
	}
	return objects, nil
}

func splitYAML(content []byte) ([]document, error) {
	var documents []document
	start, linesBefore := 0, 0
	for _, next := range append(separator.FindAllIndex(content, -1), []int{len(content)}) {
		text := content[start:next[0]]
		converted, err := yaml.YAMLToJSON(text)
		line := linesBefore + 1 + bytes.Count(leadingFiller.Find(text), newline)
		if err != nil {
			// Read again at its place in the file, so that the parser counts the file's lines.
			if _, placed := yaml.YAMLToJSON(append(bytes.Repeat(newline, linesBefore), text...)); placed != nil {
				err = placed
			}
			reason := strings.TrimPrefix(err.Error(), "yaml: ")
			if !strings.HasPrefix(reason, "line ") {
				reason = fmt.Sprintf("line %d: %s", line, reason)
			}
			return nil, errors.New(reason)
		}
		documents = append(documents, document{converted, line})
		start, linesBefore = next[0], linesBefore+bytes.Count(text, newline)
	}
	return documents, nil
}

func splitJSON(content []byte) ([]document, error) {
	var documents []document
	lineAt := func(offset int64) int { return 1 + bytes.Count(content[:min(offset, int64(len(content)))], newline) }
	for decoder := json.NewDecoder(bytes.NewReader(content)); ; {
		var raw json.RawMessage
		start := decoder.InputOffset()
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err == nil {
			documents = append(documents, document{raw, lineAt(decoder.InputOffset() - int64(len(raw)))})
			continue
		}
		// A decoder's offsets are not exact in a stream, and those of Unmarshal are.
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(content[start:], &raw)); ok {
			start += max(syntax.Offset-1, 0)
		}
		return nil, fmt.Errorf("line %d: %w", lineAt(start), err)
	}
}

func appendObjects(objects []object, value any, line int) ([]object, error) {
	fields, isMap := value.(map[string]any)
	if !isMap {
		return nil, errors.New("this is not a Kubernetes object")
	}
	found := &unstructured.Unstructured{Object: fields}
	if items, hasItems := fields["items"].([]any); hasItems && strings.HasSuffix(found.GetKind(), "List") {
		for _, item := range items {
			var err error
			if objects, err = appendObjects(objects, item, line); err != nil {
				return nil, err
			}
		}
		return objects, nil
	}
	if version, err := schema.ParseGroupVersion(found.GetAPIVersion()); err != nil || version.Version == "" || found.GetKind() == "" || found.GetName() == "" {
		return nil, errors.New("an object needs apiVersion, kind and metadata.name, each as text")
	}
	// Apply would drop, without a word, all labels or annotations of which one is a number.
	for _, field := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedNullCoercingStringMap(fields, "metadata", field); err != nil {
			return nil, fmt.Errorf("the %s of %s must all be text: put quotes around numbers, true and false", field, found.GetName())
		}
	}
	return append(objects, object{found, line}), nil
}

package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
)

const (
	notUnicode   = "line %d: a character is not valid UTF-8; save the file as UTF-8"
	noBreakSpace = "has a no-break space: type a plain one"
)

var (
	quotedValue = regexp.MustCompile("(?s)(anchor) '.*'|(!!\\w+) `.*`")
	bareCR      = regexp.MustCompile(`\r[^\r\n]`)
)

// documentLines returns the line at which each document starts. It finds what kubectl's reader passes
// over in silence: a repeated key, whatever follows the end of a document, and, if the decoding was
// lossy, a character that was replaced.
func documentLines(text []byte, lossy bool) ([]int, error) {
	if at := bytes.IndexByte(text, 0); at >= 0 {
		return nil, fmt.Errorf("line %d: there is a NUL byte, as after a power cut or in UTF-16 with no "+
			"byte order mark; restore the file, or save it as UTF-8", lineAt(text, at))
	}
	if !kubeyaml.IsJSONBuffer(text) {
		return yamlLines(text, lossy)
	}
	lines, jsonErr := jsonLines(text, lossy)
	if jsonErr == nil {
		return lines, nil
	}
	// YAML may start with a brace too.
	lines, err := yamlLines(text, lossy)
	if err != nil {
		return nil, jsonErr
	}
	return lines, nil
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

func jsonLines(text []byte, lossy bool) ([]int, error) {
	if at := bytes.IndexRune(text, utf8.RuneError); lossy && at >= 0 {
		return nil, fmt.Errorf(notUnicode, lineAt(text, at))
	}
	var lines []int
	for decoder, line := json.NewDecoder(bytes.NewReader(text)), 1; ; {
		var raw json.RawMessage
		rest := text[decoder.InputOffset():]
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			// A decoder's offsets are not exact in a stream, and those of Unmarshal are.
			if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(rest, &raw)); ok {
				line += lineAt(rest, int(max(syntax.Offset-1, 0))) - 1
			}
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		line += lineAt(rest, bytes.Index(rest, raw[:1])) - 1
		var value any
		repeated, err := strictjson.UnmarshalStrict(raw, &value, strictjson.DisallowDuplicateFields)
		if err = errors.Join(append(repeated, err)...); err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		if value != nil {
			lines = append(lines, line)
		}
		line += lineAt(raw, len(raw)) - 1
	}
}

func yamlLines(text []byte, lossy bool) ([]int, error) {
	if at := bareCR.FindIndex(text); at != nil {
		return nil, fmt.Errorf("line %d: a line ends with CR alone, which hides the next from kubectl; "+
			"save the file with LF or CRLF line ends", lineAt(text, at[0]))
	}
	var lines []int
	check := yamlCheck{lossy: lossy, sizes: map[*yaml.Node]int{}}
	for decoder, line := yaml.NewDecoder(bytes.NewReader(text)), 1; ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			reason := strings.TrimPrefix(withoutValues(err), "yaml: ")
			if !strings.HasPrefix(reason, "line ") {
				reason = fmt.Sprintf("line %d or later: %s", line, reason)
			}
			return nil, errors.New(reason + hint(text))
		}
		if err := check.walk(&doc); err != nil {
			return nil, err
		}
		if root := doc.Content[0]; root.ShortTag() != "!!null" {
			line, lines = root.Line, append(lines, root.Line)
		}
	}
}

// slips are what pasted text often has, and the parser's errors do not name.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "has a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)(^ *|:)\x{a0}`), noBreakSpace},
	{regexp.MustCompile(`(?m)^\t`), "starts with a tab: indent with spaces"},
}

func hint(text []byte) string {
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(text); at != nil {
			return fmt.Sprintf("; line %d %s", lineAt(text, at[0]), slip.advice)
		}
	}
	return ""
}

// withoutValues leaves out what the parser quotes. An anchor's name may be a password that starts with a star.
func withoutValues(err error) string { return quotedValue.ReplaceAllString(err.Error(), "$1$2") }

// yamlCheck walks a file's nodes. The library's own check of keys needs the aliases expanded.
type yamlCheck struct {
	lossy bool
	// size is that of the file so far with its aliases expanded, and sizes that of each anchor.
	size  int
	sizes map[*yaml.Node]int
}

func (c *yamlCheck) walk(node *yaml.Node) error {
	before := c.size
	if c.size += 1 + len(node.Value) + c.sizes[node.Alias]; c.size > maxFileSize {
		return fmt.Errorf("line %d: with its aliases expanded, the file has over %d MiB", node.Line, maxFileSize>>20)
	}
	if c.lossy && strings.ContainsRune(node.Value, utf8.RuneError) {
		return fmt.Errorf(notUnicode, node.Line)
	}
	keys := map[string]int{}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey && child.ShortTag() != "!!merge" {
			if child.Kind == yaml.MappingNode || child.Kind == yaml.SequenceNode {
				return fmt.Errorf("line %d: a key must be text; is this a template that was not filled in?", child.Line)
			}
			if child.Style == 0 && strings.HasPrefix(child.Value, "\u00a0") {
				return fmt.Errorf("line %d %s", child.Line, noBreakSpace)
			}
			if first, repeated := keys[child.Value]; repeated {
				return fmt.Errorf("line %d: the key %.63q is already in line %d; "+
					"remove one, or put a line --- between two objects", child.Line, child.Value, first)
			}
			keys[child.Value] = child.Line
		}
		if err := c.walk(child); err != nil {
			return err
		}
	}
	if node.Anchor != "" {
		c.sizes[node] = c.size - before
	}
	return nil
}

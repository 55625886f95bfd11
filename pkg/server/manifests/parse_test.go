package manifests

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	good     = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
	goodJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}`
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestObjectsAndErrorsHaveTheirLines(t *testing.T) {
	for _, c := range []struct{ content, want string }{
		{"", ""},
		{"# nothing\n---\n---\n", ""},
		{"\ufeff# one\n\n" + good + "--- # two\n" + good, "a@3 a@7"},
		{strings.ReplaceAll(good+"---\n"+good, "\n", "\r\n"), "a@1 a@5"},
		{good + "data:\n  text: |\n    ---\n    more\n", "a@1"},
		{"kind: List\nitems: [" + goodJSON + ", " + goodJSON + "]", "a@1 a@1"},
		{"\n" + goodJSON + "\n\t" + goodJSON, "a@2 a@3"},
		{goodJSON + "\n---\n" + good, "a@1 a@3"},
		{good + "data: {<<: {a: b}, <<: {c: d}}\n", "a@1"},
		{good + "---\n" + good + "data: a: b\n", "line 8: mapping values"},
		{good + "---\n\tkind: x\n", "line 5: found character that cannot start any token; line 5 starts with a tab"},
		{good + "data:\n\u00a0\u00a0a: b\n", "line 5 has a no-break space"},
		{good + "---\ndata: *missing\n", "line 1 or later: unknown anchor"},
		{good + "---\n# c\nkind: ConfigMap\n", "line 6: an object needs"},
		{"just words", "line 1: this is not"},
		{"apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {v: 1}}", "line 1: the labels of a"},
		{"apiVersion: v1\nkind: Pod\nmetadata: {name: a, namespace: 7}", "line 1: the namespace of a"},
		{goodJSON + "\n{\n\"a\": 1,\n}", "line 4: invalid character"},
		{"{\n\"a\": 1", "line 2: unexpected EOF"},
		{good + good, `line 4: the key "apiVersion" is already in line 1`},
		{good + "data:\n  a: b\n  a: c\n", `line 6: the key "a" is already in line 5`},
		{`{"kind": "List", "items": [` + goodJSON + `], "items": []}`, `line 1: duplicate field "items"`},
		{strings.ReplaceAll(good+"---\n"+good, "\n", "\r"), "line 1: a line ends with CR alone"},
		{good + "...\n" + good, "line "},
		{good + "--- " + goodJSON + "\n", "line 1: kubectl takes only a comment after ---"},
		{good + "\x00\x00\x00", "line 4: there is a NUL byte"},
		{inUTF16(binary.LittleEndian, good)[2:], "line 1: there is a NUL byte"},
		{good + "data: {a: caf\xe9}\n", "line 4: a character is not valid UTF-8"},
		{"apiVersion: v1\nkind: List\nitems:\n", "line 1: items must be a sequence"},
		{"kind: List\nitems: [" + goodJSON + ", 7]", "line 1: "},
		{good + "data:\n  a: {{ .Values.a }}\n", "line 5: a key must be text"},
		{good + "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 40) + "]\n",
			"line 5: with its aliases expanded"},
	} {
		file, err := parse([]byte(c.content))
		var found []string
		for _, o := range file.objects {
			found = append(found, fmt.Sprint(o.GetName(), "@", o.line))
		}
		failsAsWanted := err != nil && found == nil && strings.HasPrefix(c.want, "line") &&
			strings.HasPrefix(err.Error(), c.want)
		if !failsAsWanted && (err != nil || strings.Join(found, " ") != c.want) {
			t.Errorf("%.200q gives %v, %v; want %q", c.content, found, err, c.want)
		}
	}
}

func TestEverySpellingGivesTheSameObjects(t *testing.T) {
	const (
		clean  = good + "data:\n  text: |\n    café\n    ---\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: b}\n"
		first  = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "café\n---\n"}}`
		second = `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}}`
	)
	want, err := newVersion([]byte(clean))
	if err != nil || len(want.objects) != 2 {
		t.Fatal(want, err)
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, content := range map[string]string{
		"BOM": "\ufeff" + clean, "CRLF": crlf, "no last newline": strings.TrimSpace(clean),
		"UTF-16LE": inUTF16(binary.LittleEndian, crlf), "UTF-16BE": inUTF16(binary.BigEndian, clean),
		"JSON": first + second, "JSON in UTF-16": inUTF16(binary.LittleEndian, first+"\r\n"+second),
		"List":     `{"apiVersion": "v1", "kind": "List", "items": [` + first + "," + second + "]}",
		"exported": strings.Replace(clean, "name: b", `name: b, resourceVersion: "7", uid: old`, 1),
	} {
		if got, err := newVersion([]byte(content)); err != nil || got.digest != want.digest {
			t.Errorf("%s gives %v, %v", name, got, err)
		}
	}
}

func TestErrorsQuoteNoValue(t *testing.T) {
	for _, content := range []string{
		"apiVersion: v1\nmetadata: {name: a}\nstringData: {a: hunter2}",
		good + "stringData: {a: *hunter2}",
		good + "x: &hunter2 a\n---\n" + good + "stringData: {a: *hunter2}",
		"kind: List\nitems: [{stringData: {a: hunter2}}]",
		"kind: List\nitems: [hunter2]",
		good + "--- hunter2\n",
		good + "stringData: {a: !!int hunter2}",
	} {
		if _, err := parse([]byte(content)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", content, err)
		}
	}
}

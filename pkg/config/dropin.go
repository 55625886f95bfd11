package config

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/health"
)

const dropInHeader = "# What was given to the installer. A rerun replaces the keys that it is given, and keeps the rest.\n"

// Saved is a drop-in that holds the installer's flags, and the configuration once it is written.
type Saved struct {
	Result
	Content []byte
	// Replaced says which values of the earlier drop-in have given way to others.
	Replaced []string
	// Overridden names the flags and keys that another beats.
	Overridden []health.Problem
}

// Save checks the configuration as it will be when the role and the flags are in the drop-in at
// path, with the other lines of the one at earlierPath, which may be the same. It writes nothing.
func (in Input) Save(path, earlierPath string) (Saved, error) {
	l := &loader{in: in, refused: map[string]bool{}}
	l.in.Flags = map[string][]string{}
	maps.Copy(l.in.Flags, in.Flags)
	main, named := in.file()
	others, files := readFiles(main, named, &l.report)
	earlier, err := readLimited(earlierPath)
	syntax := &report{} // readFiles has reported on a drop-in that stays where it is
	if earlierPath != path {
		syntax = &l.report
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		syntax.fail(origin{source: earlierPath}, unreadable(err))
	}
	own := parseFile(earlierPath, earlier, syntax)
	others = slices.DeleteFunc(others, func(e entry) bool { return e.at.source == path })
	split := slices.IndexFunc(others, func(e entry) bool { return e.at.source != main && e.at.source > path })
	if split < 0 {
		split = len(others)
	}
	before, after := others[:split], others[split:]
	overridden := l.makeFlagsCount(gatherEntries(Input{}, slices.Concat(before, own, after), nil, &report{}), own, after)
	kept := slices.DeleteFunc(slices.Clone(own), func(e entry) bool { return l.in.Flags[keyName(e)] != nil })
	l.sources = gatherEntries(l.in, slices.Concat(before, kept, after), files, &l.report)
	result, err := l.finish()
	if err != nil {
		return Saved{Result: result}, err
	}
	saved := Saved{Result: result, Overridden: located(overridden)}
	saved.Content, saved.Replaced, err = rewrite(earlierPath, earlier, own, valuesToSave(l.in.Flags, result))
	return saved, err
}

// keyName returns the name of an entry's key, which the entry may spell as an alias.
func keyName(e entry) string {
	if k := keysByName[e.name]; k != nil {
		return k.name
	}
	return e.name
}

// makeFlagsCount sees to it that each flag has its effect from within a drop-in, and no other.
func (l *loader) makeFlagsCount(onDisk sources, own, later []entry) (overridden []finding) {
	isSet := func(name string) bool { return len(onDisk.byKey[keysByName[name]].items) > 0 }
	for _, name := range slices.Sorted(maps.Keys(l.in.Flags)) {
		at, k, twin := origin{source: "--" + name}, keysByName[name], name+"-file"
		switch empty := strings.TrimSpace(strings.Join(l.in.Flags[name], "")) == ""; {
		// Most often a shell's variable was not set. A list's flags leave the other files' items alone.
		case empty && isSet(name) && (!k.value.shape.isList() || strings.Join(valuesOf(own)[name], "") != ""):
			l.fail(at, health.New(codeValue, "the value is empty, and would drop the one at %s", onDisk.byKey[k].at).
				Fix("leave the flag out to keep that, or delete the line to drop it"))
		case empty || keysByName[twin] == nil:
		case strings.Join(l.in.Flags[twin], "") != "":
			overridden = append(overridden, finding{at, health.New(codeUnused, "this is ignored, because %s beats it", twin)})
		case isSet(twin):
			problem := health.New(codeUnused, "this takes the place of %s at %s", twin, onDisk.byKey[keysByName[twin]].at)
			overridden = append(overridden, finding{at, problem})
			l.in.Flags[twin] = []string{""}
		}
	}
	for _, e := range later {
		if name := keyName(e); l.in.Flags[name] != nil && !e.appends {
			l.fail(e.at, health.New(codeConflict, "this is read after the installer's drop-in, and would undo --%s", name).
				Fix("remove the line, or change it and leave the flag out"))
		}
	}
	return overridden
}

func valuesToSave(flags map[string][]string, result Result) map[string][]string {
	values := map[string][]string{}
	for name, given := range flags {
		if values[name] = given; keysByName[name].value.shape.isList() {
			continue
		}
		value := given[len(given)-1]
		// A service does not start in the directory where a relative path was typed.
		i := slices.IndexFunc(result.Settings, func(s Setting) bool { return s.Key == name })
		if value != "" && i >= 0 && filepath.IsAbs(result.Settings[i].Text()) {
			value = result.Settings[i].Text()
		}
		values[name] = []string{value}
	}
	values["role"] = []string{string(result.Config.Role)}
	return values
}

func valuesOf(entries []entry) map[string][]string {
	values := map[string][]string{}
	for _, e := range entries {
		for _, it := range e.items {
			values[keyName(e)] = append(values[keyName(e)], it.text)
		}
	}
	return values
}

// rewrite changes only the lines of the keys whose values change, so that comments and the rest stay.
func rewrite(path string, earlier []byte, own []entry, given map[string][]string) ([]byte, []string, error) {
	want, lines := valuesOf(own), decodeText(earlier)
	var added strings.Builder
	var replaced []string
	changed := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		was, is := want[name], given[name]
		if slices.Equal(was, is) {
			continue
		}
		if slices.ContainsFunc(was, func(old string) bool { return old != "" && !slices.Contains(is, old) }) {
			replaced = append(replaced, describeChange(keysByName[name], was, is))
		}
		want[name], changed[name] = is, true
		added.WriteString(formatEntry(keysByName[name], is))
	}
	if len(changed) == 0 {
		return earlier, nil, nil
	}
	var text strings.Builder
	dropping := false
	for n, line := range lines {
		if i := slices.IndexFunc(own, func(e entry) bool { return e.at.line == n+1 }); i >= 0 {
			dropping = changed[keyName(own[i])]
		}
		if bare := strings.TrimSpace(line); !dropping || bare == "" || bare == "---" || bare[0] == '#' {
			text.WriteString(line + "\n")
		}
	}
	head := strings.TrimRight(text.String(), "\n") + "\n"
	if strings.TrimSpace(head) == "" {
		head = dropInHeader
	}
	content, check := []byte(head+added.String()), &report{}
	if got := valuesOf(parseFile(path, content, check)); len(check.errors) > 0 || !maps.EqualFunc(got, want, slices.Equal) {
		return nil, nil, health.New(codeSyntax, "%s is written in a form that the installer cannot add to", path).
			Fix("write one key a line, not indented, and with no anchors")
	}
	return content, replaced, nil
}

// formatEntry quotes as Go does, whose escapes are YAML's too.
func formatEntry(k *key, values []string) string {
	if !k.value.shape.isList() {
		return k.name + ": " + strconv.Quote(values[0]) + "\n"
	}
	text := k.name + "+:\n"
	for _, value := range values {
		text += "  - " + strconv.Quote(value) + "\n"
	}
	return text
}

func describeChange(k *key, was, is []string) string {
	if k.secret {
		return k.name + " is replaced"
	}
	return k.name + " was " + quote(strings.Join(was, ",")) + ", and is now " + quote(strings.Join(is, ","))
}

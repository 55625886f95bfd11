package config

import (
	"fmt"
	"io/fs"
	"net/netip"
	"reflect"
	"slices"
	"strings"
)

// Setting is one key's effective value, for showing.
type Setting struct {
	Key string
	// Value is a string, a bool, a number or a []string. A secret is masked.
	Value any
	// Source is "default", "derived", how the value is decided at start, or the places where
	// the user gave it.
	Source string
}

// Text returns the value as it could be written in a flag.
func (s Setting) Text() string { return display(s.Value) }

func (l *loader) settings() []Setting {
	var all []Setting
	for _, k := range keys {
		s := Setting{Key: k.name, Source: l.sourceOf(k)}
		switch {
		case !k.suits(l.config.Role):
			continue
		case k.value.get != nil:
			s.Value = plain(k.value.get(&l.config))
		case !l.isSet(k.name):
			continue
		case k.value.shape == boolean:
			s.Value, _ = parseBool(l.items(k.name)[0].text) // Load has checked it.
		default:
			s.Value = l.items(k.name)[0].text
		}
		if s.Source == "derived" && (s.Text() == "" || s.Text() == "0") {
			s.Source = "at start: " + k.derived
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b Setting) int { return strings.Compare(a.Key, b.Key) })
	return all
}

func (l *loader) sourceOf(k *key) string {
	var places []string
	last := ""
	for _, it := range l.items(k.name) {
		if it.at.source != last {
			places, last = append(places, it.at.String()), it.at.source
		}
	}
	switch {
	case len(places) > 0:
		return strings.Join(places, ", ")
	case k.name == "node-name" && l.config.Node.NameSource == NameKept:
		return "kept from the last run"
	case k.derived != "":
		return "derived"
	}
	return "default"
}

// plain reduces a field's value to what JSON should show.
func plain(value any) any {
	switch v := value.(type) {
	case bool, int, uint16:
		return v
	case fs.FileMode:
		return fmt.Sprintf("%04o", uint32(v))
	case netip.Addr:
		if !v.IsValid() {
			return ""
		}
	}
	if v := reflect.ValueOf(value); v.Kind() == reflect.Slice {
		items := make([]string, v.Len())
		for i := range items {
			items[i] = display(v.Index(i).Interface())
		}
		return items
	}
	return fmt.Sprint(value)
}

// display writes a field's value as a user would type it.
func display(value any) string {
	value = plain(value)
	if items, isList := value.([]string); isList {
		return strings.Join(items, ",")
	}
	return fmt.Sprint(value)
}

package cmdline

import (
	"slices"
	"testing"

	"skerry/pkg/config"
)

func TestPassThroughArgumentsMergeAsInK3s(t *testing.T) {
	got := Flags{"kept": "1", "replaced": "ours", "list": "ours"}.With([]config.Arg{
		{Name: "replaced", Value: "a"}, {Name: "replaced", Value: "b"},
		{Name: "list", Value: "after", Merge: config.Append}, {Name: "list", Value: "before", Merge: config.Prepend},
	})
	if want := []string{"--kept=1", "--list=before", "--list=ours", "--list=after", "--replaced=a", "--replaced=b"}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestComponentsOfAProcessShareLoggingFlags(t *testing.T) {
	first, second := []string{"--v=2", "--port=1"}, []string{"--logging-format=json"}
	ShareLogging(&first, &second)
	if !slices.Equal(first, []string{"--port=1", "--v=2", "--logging-format=json"}) || !slices.Equal(second, first[1:]) {
		t.Errorf("got %v and %v", first, second)
	}
}

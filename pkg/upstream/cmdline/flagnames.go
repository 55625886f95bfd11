package cmdline

import (
	_ "embed"
	"strings"
)

// flagNames has a line for each component. Asking upstream would initialise all of Kubernetes in the supervisor, so a
// test in pkg/upstream/tools does that, and writes the file.
//
//go:embed flagnames.txt
var flagNames string

// FlagNames returns the flags that a Kubernetes component takes, or nil for an unknown component.
func FlagNames(component string) []string {
	for line := range strings.Lines(flagNames) {
		if names, found := strings.CutPrefix(line, component+" "); found {
			return strings.Fields(names)
		}
	}
	return nil
}

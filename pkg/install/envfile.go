package install

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"skerry/pkg/health"
)

// passedOn matches the variables that the service gets from the installer's environment.
var passedOn = regexp.MustCompile(`^((?i)(http|https|no)_proxy|CONTAINERD_\w+|SKERRY_CONFIG_FILE)$`)

// mergeEnv returns the service's variables: the earlier file's lines, with those of environ in place
// of their namesakes. Single quotes make a value plain text to both systemd and sh.
func mergeEnv(earlier []byte, environ []string) ([]byte, error) {
	given := map[string]string{}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if !passedOn.MatchString(name) {
			continue
		}
		if strings.ContainsFunc(value, func(r rune) bool { return r == '\'' || unicode.IsControl(r) }) {
			return nil, health.New("install-option", "%s holds a single quote or a control character, which the service's variables cannot", name).
				Fix("in a URL, write the quote as %%27")
		}
		given[name] = value
	}
	var content []byte
	for line := range strings.Lines(string(earlier)) {
		name, _, _ := strings.Cut(line, "=")
		if _, replaced := given[name]; !replaced {
			content = fmt.Appendln(content, strings.TrimSuffix(line, "\n"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		content = fmt.Appendf(content, "%s='%s'\n", name, given[name])
	}
	return content, nil
}

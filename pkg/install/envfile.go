package install

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"skerry/pkg/health"
)

const configFileVariable = "SKERRY_CONFIG_FILE"

var (
	// passedOn matches the variables that the service gets from the installer's environment.
	passedOn = regexp.MustCompile(`^((?i:(http|https|no)_proxy)|CONTAINERD_\w+)$`)
	// s3Variables are passed on only to a server that uses S3, since many shells have them for other ends.
	s3Variables = []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}
	assignment  = regexp.MustCompile(`^\s*(?:export\s+)?(\w+)=(?:'(.*)'|"(.*)"|(.*?))\s*$`)
)

func variables(environ []string) map[string]string {
	env := map[string]string{}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

// parseEnv returns the variables of the service's file.
func parseEnv(text string) map[string]string {
	env := map[string]string{}
	for line := range strings.Lines(text) {
		if match := assignment.FindStringSubmatch(line); match != nil {
			env[match[1]] = match[2] + match[3] + match[4]
		}
	}
	return env
}

// mergeEnv returns the earlier file's lines, with the given variables in place of their namesakes,
// and says which those were. Single quotes make a value plain text to both systemd and sh.
func mergeEnv(earlier string, given map[string]string) (content string, replaced []string, err error) {
	before, changed, added := parseEnv(earlier), map[string]bool{}, ""
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value := given[name]
		switch {
		case value == before[name]:
			continue
		case value == "":
			return "", nil, health.New(codeOption, "%s is empty, and would drop the one in %s", name, EnvFile).
				Fix("unset it to keep that, or delete the line to drop it")
		case strings.ContainsFunc(value, func(r rune) bool { return r == '\'' || unicode.IsControl(r) }):
			return "", nil, health.New(codeOption, "%s holds a single quote or a control character, which the service's variables cannot", name).
				Fix("in a URL, write the quote as %%27")
		case before[name] != "":
			replaced = append(replaced, name+" is replaced")
		}
		changed[name], added = true, added+name+"='"+value+"'\n"
	}
	for line := range strings.Lines(earlier) {
		if match := assignment.FindStringSubmatch(line); match == nil || !changed[match[1]] {
			content += strings.TrimSuffix(line, "\n") + "\n"
		}
	}
	return content + added, replaced, nil
}

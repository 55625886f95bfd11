package config

import (
	"maps"
	"slices"
	"strings"

	"skerry/pkg/health"
	"skerry/pkg/ignored"
)

const codeUnused health.Code = "config-unused"

// WithEnvAsFlags returns the input with each key's variable given as its flag, unless that is there
// already. The variables then beat the files, as they must when they are to be saved over them.
func (in Input) WithEnvAsFlags() Input {
	flags := map[string][]string{}
	maps.Copy(flags, in.Flags)
	if _, joins := in.lookupEnv(keysByName["server"].envSuffix()); joins && in.Role == "" {
		in.Role = RoleAgent
	}
	for _, k := range keys {
		if fromEnv, ok := in.lookupEnv(k.envSuffix()); ok && flags[k.name] == nil && k.suits(in.Role) {
			flags[k.name] = []string{fromEnv.text}
		}
	}
	if path, named := in.file(); named {
		in.File = path
	}
	in.Flags, in.Getenv, in.Environ = flags, nil, nil
	return in
}

// UnusedVariables reports the variables of environ that look like keys, and whose values are not
// among the flags that WithEnvAsFlags returned.
func (in Input) UnusedVariables(environ []string) (unused []health.Problem) {
	for _, variable := range slices.Sorted(slices.Values(environ)) {
		name, value, _ := strings.Cut(variable, "=")
		prefix := slices.IndexFunc(envPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if prefix < 0 || strings.TrimSpace(value) == "" {
			continue
		}
		suffix, k := name[len(envPrefixes[prefix]):], keyMeantBy(name)
		meant := keysByName[strings.ToLower(strings.ReplaceAll(suffix, "_", "-"))]
		noEffect := func(why string) health.Problem { return health.New(codeUnused, "$%s is ignored: %s", name, why) }
		switch {
		case suffix == "CONFIG_FILE" && value == in.File, k != nil && slices.Contains(in.Flags[k.name], value):
		case k != nil && !k.suits(in.Role):
			unused = append(unused, noEffect("it is a server's, and this is an agent"))
		case k != nil || suffix == "CONFIG_FILE":
			unused = append(unused, noEffect("a flag or another variable gives that key"))
		case meant != nil:
			unused = append(unused, noEffect("no key has that variable").Fix("did you mean SKERRY_%s?", meant.envSuffix()))
		default:
			unused = append(unused, noEffect("no key has that variable"))
		}
	}
	return unused
}

// DataDirFor finds the data directory for a command that deletes. Unlike DataDirOnly it fails if a
// part of the configuration that could name another is not understood.
func DataDirFor(in Input) (string, error) {
	l := &loader{in: in, refused: map[string]bool{}}
	l.sources = gather(in, &l.report)
	l.apply(keysByName["data-dir"])
	for _, e := range l.sources.unknown {
		if near, _ := ignored.Nearest(e.name, []string{"data-dir"}); near != "" || strings.Contains(e.name, "data-dir") {
			l.fail(e.at, unknownKey(e.name, ""))
		}
	}
	if len(l.errors) > 0 {
		return "", Errors(located(l.errors))
	}
	return l.config.DataDir, nil
}

package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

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
	in.File, _ = in.file()
	if in.File == DefaultFile {
		in.File = ""
	}
	in.Flags, in.Getenv = flags, nil
	return in
}

// SaveFlags returns a drop-in that holds the role and the flags with which result was loaded, and
// the other keys of the earlier drop-in.
func SaveFlags(earlier []byte, flags map[string][]string, result Result) ([]byte, error) {
	saved := map[string]yaml.Node{}
	if err := yaml.Unmarshal(earlier, &saved); err != nil {
		return nil, fmt.Errorf("read the earlier settings: %w", err)
	}
	quoted := func(text string) *yaml.Node {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: text}
	}
	for name, values := range flags {
		if keysByName[name].value.shape.isList() {
			items := yaml.Node{Kind: yaml.SequenceNode}
			for _, value := range values {
				items.Content = append(items.Content, quoted(value))
			}
			saved[name+"+"] = items
			continue
		}
		value := values[len(values)-1]
		// A service does not start in the directory where a relative path was typed.
		if i := slices.IndexFunc(result.Settings, func(s Setting) bool { return s.Key == name }); i >= 0 && filepath.IsAbs(result.Settings[i].Text()) {
			value = result.Settings[i].Text()
		}
		saved[name] = *quoted(value)
	}
	saved["role"] = *quoted(string(result.Config.Role))
	content, err := yaml.Marshal(saved)
	return append([]byte("# What was given to the installer. A rerun replaces the keys that it is given, and keeps the rest.\n"), content...), err
}

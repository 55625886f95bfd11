package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"skerry/pkg/config"
	"skerry/pkg/health"
)

// CommandFirst moves one of the named commands before the keys' flags that come ahead of it, as in
// `skerry --debug server`. A flag's value is never taken for the command.
func CommandFirst(args []string, names ...string) []string {
	for i := 1; i < len(args); i++ {
		if slices.Contains(names, args[i]) {
			return slices.Concat(args[:1], args[i:i+1], args[1:i], args[i+1:])
		}
		f, known := flagIn(args[i])
		if !known {
			break
		}
		if !f.Boolean && !strings.Contains(args[i], "=") {
			i++
		}
	}
	return args
}

// flagIn returns the flag that a word such as --name or --name=value is.
func flagIn(word string) (config.Flag, bool) {
	name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
	for _, f := range append(config.Flags(""), config.Flag{Name: "config", Aliases: []string{"c"}}) {
		if strings.HasPrefix(word, "-") && (f.Name == name || slices.Contains(f.Aliases, name)) {
			return f, true
		}
	}
	return config.Flag{}, false
}

// InputWithRole is Input for a command whose role is a bare word anywhere among its flags. It warns
// of each flag whose earlier value is overridden.
func InputWithRole(cmd *cli.Command, probes Probes) (config.Input, []health.Problem, error) {
	var role config.Role
	for _, word := range cmd.Args().Slice() {
		switch named := config.Role(word); {
		case named != config.RoleServer && named != config.RoleAgent:
			// The word is not quoted, since it may be a token that lost its flag.
			return config.Input{}, nil, fmt.Errorf("%s takes only flags and the word server or agent, and was given another; "+
				"write a switch as --name=false, and a file as --config FILE", cmd.FullName())
		case role != "" && role != named:
			return config.Input{}, nil, health.New("install-option", "both server and agent are given").
				Fix("give one role, in the arguments or in INSTALL_SKERRY_EXEC")
		default:
			role = named
		}
	}
	var warnings []health.Problem
	for _, f := range append(config.Flags(role), config.Flag{Name: "config"}) {
		if !f.List && !f.Boolean && cmd.Count(f.Name) > 1 {
			warnings = append(warnings, health.New("config-unused", "--%s is given more than once, and only the last counts", f.Name))
		}
	}
	in, err := InputBesideArgs(cmd, role, probes)
	return in, warnings, err
}

// checkSwallowed refuses `--token --cluster-init`, which is what a shell makes of an unset variable.
func checkSwallowed(flags map[string][]string) error {
	for name, values := range flags {
		for _, value := range values {
			if f, is := flagIn(value); is && strings.HasPrefix(value, "--") && !strings.HasSuffix(name, "-arg") {
				return health.New("config-bad-value", "--%s has no value, and would take the flag --%s for it", name, f.Name).
					Fix("give it a value, or leave it out")
			}
		}
	}
	return nil
}

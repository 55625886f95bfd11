// Package install makes skerry a service of the host's init system, upgrades it, and removes it.
package install

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"skerry/pkg/health"
)

const (
	defaultWait             = 5 * time.Minute
	codeOption  health.Code = "install-option"
)

// plainPath matches what needs no quoting in a unit file or a shell script.
var plainPath = regexp.MustCompile(`^(/[\w.+-]+)+/?$`)

// Options are the installer's own settings.
type Options struct {
	// BinDir and SystemdDir are empty for those of the last install, or the usual ones.
	BinDir, SystemdDir string
	Symlinks           string // "", "skip" or "force"
	SkipEnable         bool
	SkipStart          bool
	ForceRestart       bool
	// Wait is how long the node may take to become ready.
	Wait time.Duration
}

var (
	switches     = []string{"SKIP_ENABLE", "SKIP_START", "FORCE_RESTART", "BIN_DIR_READ_ONLY"}
	scriptsOwn   = []string{"VERSION", "ARTIFACT_URL", "SOURCE", "SKIP_DOWNLOAD", "CHANNEL"}
	knownOptions = slices.Concat(switches, scriptsOwn, []string{"EXEC", "BIN_DIR", "SYSTEMD_DIR", "SYMLINK", "WAIT"})
	optionName   = regexp.MustCompile(`^INSTALL_(?:SKERRY|K3S)_(\w+)$`)
	switchValues = map[string]bool{
		"": false, "false": false, "f": false, "no": false, "off": false, "0": false,
		"true": true, "t": true, "yes": true, "on": true, "1": true,
	}
)

// OptionsFrom reads the INSTALL_SKERRY_ variables, or their INSTALL_K3S_ twins, and warns of those
// that have no effect. args are the process's.
func OptionsFrom(environ, args []string) (Options, []health.Problem, error) {
	env := variables(environ)
	get := func(name string) string { return cmp.Or(env["INSTALL_SKERRY_"+name], env["INSTALL_K3S_"+name]) }
	on := func(name string) bool { return switchValues[strings.ToLower(get(name))] }
	invalid := func(name, remedy string) (Options, []health.Problem, error) {
		return Options{}, nil, health.New(codeOption, "INSTALL_SKERRY_%s cannot be %.60q", name, get(name)).Fix("%s", remedy)
	}
	for _, name := range switches {
		if _, valid := switchValues[strings.ToLower(get(name))]; !valid {
			return invalid(name, "write true or false")
		}
	}
	o := Options{
		BinDir: get("BIN_DIR"), SystemdDir: get("SYSTEMD_DIR"), Symlinks: get("SYMLINK"), Wait: defaultWait,
		SkipEnable: on("SKIP_ENABLE"), SkipStart: on("SKIP_START") || on("SKIP_ENABLE"), ForceRestart: on("FORCE_RESTART"),
	}
	if on("BIN_DIR_READ_ONLY") {
		o.Symlinks = "skip"
	}
	for _, name := range []string{"BIN_DIR", "SYSTEMD_DIR"} {
		if get(name) != "" && !plainPath.MatchString(get(name)) {
			return invalid(name, "give an absolute path of letters, digits and . _ + -")
		}
	}
	if o.Symlinks != "" && o.Symlinks != "skip" && o.Symlinks != "force" {
		return invalid("SYMLINK", "write skip or force")
	}
	if get("NAME") != "" {
		return invalid("NAME", "unset it: a machine runs one skerry, as the service skerry")
	}
	if text := get("WAIT"); text != "" {
		var err error
		if o.Wait, err = time.ParseDuration(text); err != nil || o.Wait <= 0 {
			return invalid("WAIT", "write a duration such as 10m")
		}
	}
	// A secret among the arguments has been blanked by now, so only the flags' names can be compared.
	for word := range strings.FieldsSeq(get("EXEC")) {
		name, _, _ := strings.Cut(word, "=")
		given := func(arg string) bool { return strings.HasPrefix(arg, name) }
		if (strings.HasPrefix(name, "-") || name == "server" || name == "agent") && !slices.ContainsFunc(args, given) {
			return Options{}, nil, health.New(codeOption, "only install.sh reads INSTALL_SKERRY_EXEC and INSTALL_K3S_EXEC").
				Fix("unset it, and give its words to `skerry install` as arguments")
		}
	}
	return o, unusedOptions(env, get), nil
}

func unusedOptions(env map[string]string, get func(name string) string) (unused []health.Problem) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		switch match := optionName.FindStringSubmatch(name); {
		case match == nil || env[name] == "":
		case !slices.Contains(knownOptions, match[1]):
			unused = append(unused, health.New(codeOption, "$%s is ignored: the installer has no such variable", name))
		case env[name] != get(match[1]):
			unused = append(unused, health.New(codeOption, "$%s is ignored: INSTALL_SKERRY_%s beats it", name, match[1]))
		}
	}
	return unused
}

// Package install makes skerry a service of the host's init system, upgrades it, and removes it.
package install

import (
	"cmp"
	"regexp"
	"strconv"
	"time"

	"skerry/pkg/health"
)

const defaultWait = 5 * time.Minute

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

// OptionsFrom reads the INSTALL_SKERRY_ variables, or their INSTALL_K3S_ twins.
func OptionsFrom(getenv func(string) string) (Options, error) {
	get := func(name string) string { return cmp.Or(getenv("INSTALL_SKERRY_"+name), getenv("INSTALL_K3S_"+name)) }
	on := func(name string) bool {
		value, _ := strconv.ParseBool(get(name))
		return value
	}
	invalid := func(name, remedy string) (Options, error) {
		return Options{}, health.New("install-option", "INSTALL_SKERRY_%s cannot be %.60q", name, get(name)).Fix("%s", remedy)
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
	return o, nil
}

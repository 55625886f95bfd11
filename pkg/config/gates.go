package config

import (
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/health"
)

// gateSetting is one feature gate's value in a pass-through argument.
type gateSetting struct {
	name string
	on   bool
	key  string
	at   origin
}

// gateSettings returns what decides each of the control plane's gates. Its components share them, and the last wins.
func (l *loader) gateSettings() map[string]gateSetting {
	settings := map[string]gateSetting{}
	for _, key := range []string{"kube-apiserver-arg", "kube-controller-manager-arg", "kube-scheduler-arg"} {
		var ordered []gateSetting
		items := l.items(key)
		for _, it := range items[:min(len(items), maxItems)] {
			arg, err := parseArg(it.text)
			if err != nil || arg.Name != "feature-gates" {
				continue
			}
			if given := parseGates(arg.Value, key, it.at); arg.Merge == Prepend {
				ordered = slices.Concat(given, ordered)
			} else {
				ordered = append(ordered, given...)
			}
		}
		for _, setting := range ordered {
			settings[setting.name] = setting
		}
	}
	return settings
}

// parseGates leaves out what Kubernetes will reject.
func parseGates(list, key string, at origin) (settings []gateSetting) {
	for pair := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if on, err := strconv.ParseBool(strings.TrimSpace(value)); err == nil {
			settings = append(settings, gateSetting{strings.TrimPrefix(strings.TrimSpace(name), "kube:"), on, key, at})
		}
	}
	return settings
}

// checkGates refuses the alpha features that cannot work in the control plane's process.
func (l *loader) checkGates() {
	settings := l.gateSettings()
	decider := func(alphaGate string) gateSetting {
		if own, given := settings[alphaGate]; given {
			return own
		}
		return settings["AllAlpha"]
	}
	refuse := func(gate, reason string) {
		by := decider(gate)
		if !by.on {
			return
		}
		problem := health.New(codeConflict, "%s turns on the feature gate %s, %s", by.key, gate, reason)
		if by.name == gate {
			l.fail(by.at, problem.Fix("set it to false there"))
		} else {
			l.fail(by.at, problem.Fix("add %s=false after %s", gate, by.name))
		}
	}
	refuse("ControllerManagerReleaseLeaderElectionLockOnExit", "which needs the controller manager to have a process of its own")
	if decider("ClientsAllowCBOR").on {
		refuse("ClientsPreferCBOR", "with which skerry could not apply its manifests")
	}
}

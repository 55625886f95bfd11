package preflight

import (
	"fmt"
	"strings"

	"github.com/moby/sys/userns"

	"skerry/pkg/health"
	"skerry/pkg/network/sysctl"
)

// kubeletTunables are the sysctls that the kubelet sets, and exits without.
var kubeletTunables = []struct {
	key   sysctl.Key
	value string
}{
	{"vm/overcommit_memory", "1"},
	{"vm/panic_on_oom", "0"},
	{"kernel/panic", "10"},
	{"kernel/panic_on_oops", "1"},
	{"kernel/keys/root_maxkeys", "1000000"},
	{"kernel/keys/root_maxbytes", "25000000"},
}

func checkTunables(protected bool) error {
	// In a user namespace the kubelet goes on without them.
	if userns.RunningInUserNS() && !protected {
		return nil
	}
	var settings []string
	for _, tunable := range kubeletTunables {
		current := sysctl.Get(tunable.key)
		if current != "" && current != tunable.value && (protected || sysctl.ReadOnly(tunable.key)) {
			settings = append(settings, fmt.Sprintf("%s=%s", tunable.key, tunable.value))
		}
	}
	if len(settings) == 0 {
		return nil
	}
	obstacle := "they are read-only here"
	if protected {
		obstacle = "protect-kernel-defaults forbids it to set them"
	}
	return health.New("sysctl", "the kubelet needs other values of some sysctls, and %s", obstacle).
		Fix("on the host, run `sysctl -w %s`", strings.Join(settings, " "))
}

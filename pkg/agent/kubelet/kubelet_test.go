package kubelet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/network/plan"
)

func TestAnArgumentAddsToSkerrysThresholdsOrReplacesThem(t *testing.T) {
	const own = "--eviction-hard=imagefs.available<5%,nodefs.available<5%"
	for merge, kept := range map[config.Merge]bool{config.Append: true, config.Replace: false} {
		arg := config.Arg{Name: "eviction-hard", Merge: merge, Value: "memory.available<1Gi"}
		line := strings.Join(Spec{Node: config.Node{KubeletArgs: []config.Arg{arg}}}.KubeletArgs(), " ")
		if strings.Contains(line, own) != kept || !strings.Contains(line, "--eviction-hard="+arg.Value) {
			t.Errorf("%v gives %s", arg, line)
		}
	}
}

func TestLabelsComeFromTheKeyAndTheArgument(t *testing.T) {
	got := Labels(config.Node{Labels: map[string]string{"a": "key"}, KubeletArgs: []config.Arg{
		{Name: "node-labels", Value: "a=argument, b="}, {Name: "feature-gates", Value: "C=true"},
	}})
	if fmt.Sprint(got) != "map[a:key b:]" {
		t.Errorf("got %v", got)
	}
}

func TestKubeProxyHurriesOnlyWithNFTables(t *testing.T) {
	const flag = "--iptables-min-sync-period="
	slower := config.Node{KubeProxyArgs: []config.Arg{{Name: "iptables-min-sync-period", Value: "1s"}}}
	for want, s := range map[string]Spec{
		flag + "250ms": {ProxyMode: plan.ProxyNFTables}, flag + "1s": {ProxyMode: plan.ProxyNFTables, Node: slower}, "": {ProxyMode: plan.ProxyIPTables},
	} {
		given := slices.DeleteFunc(s.ProxyArgs(), func(arg string) bool { return !strings.HasPrefix(arg, flag) })
		if got := strings.Join(given, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

package kubelet

import (
	"fmt"
	"strings"
	"testing"

	"skerry/pkg/config"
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

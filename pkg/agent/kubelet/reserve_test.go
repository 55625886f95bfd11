package kubelet

import (
	"testing"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/memory"
)

func TestReservesFollowTheMachineAndSpareItsPods(t *testing.T) {
	for _, c := range []struct {
		installed, usable, promised memory.Bytes
		server                      bool
		kube, system                string
	}{
		{470, 470, 20, true, "334Mi", ""},
		{330, 330, 20, true, "282Mi", ""},
		{4096, 4096, 0, true, "448Mi", ""},
		{4096, 4096, 0, false, "256Mi", ""},
		{65536, 65536, 0, false, "1152Mi", ""},
		{8192, 1024, 0, false, "160Mi", "7168Mi"},
		{1024, 1024, 900, true, "124Mi", ""},
		{1024, 1024, 1100, true, "", ""},
		{8192, 1024, 2048, false, "", "6144Mi"},
	} {
		m := Memory{memory.Machine{Installed: c.installed * memory.MiB, Usable: c.usable * memory.MiB}, c.promised * memory.MiB}
		if kube, system := m.reserves(c.server); kube["memory"] != c.kube || system["memory"] != c.system {
			t.Errorf("%+v: got %v and %v", c, kube, system)
		}
	}
}

func TestAUsersOwnReservesReplaceSkerrys(t *testing.T) {
	for text, own := range map[string]bool{
		"maxPods: 20\n": false, "kubeReserved: {cpu: 100m}\n": false,
		"# kubeReserved: {memory: 1Gi}\n": false, "evictionHard: {nodefs.available: 1%}\n": false,
		"\ufeffsystemReserved:\r\n  memory: 1Gi\r\n": true, `{"evictionHard": {"memory.available": "1Gi"}}`: true,
	} {
		s := Spec{Dir: datadir.Dir(t.TempDir()), Memory: Memory{Machine: memory.Machine{Installed: 1 << 32, Usable: 1 << 32}}}
		if err := atomicfile.Write(s.configDir()+"/a.conf", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := s.defaults().KubeReserved; (got == nil) != own {
			t.Errorf("beside %q: %v", text, got)
		}
		if s.Node.KubeletArgs = []config.Arg{{Name: "system-reserved", Value: "memory=1Gi"}}; s.defaults().KubeReserved != nil {
			t.Error("they are added to those of an argument")
		}
	}
}

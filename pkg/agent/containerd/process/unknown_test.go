package process

import (
	"os"
	"testing"

	"skerry/pkg/upstream/containerd/daemon"
)

func TestATableForNoPluginIsReported(t *testing.T) {
	file := t.TempDir() + "/a.toml"
	for table, want := range map[string]int{
		`"io.containerd.cri.v1.runtime".containerd`: 0, `"io.containerd.grpc.v1.cri"`: 0, `cri`: 0,
		`"io.containerd.cri.v1.runtimes"`: 1, `io.containerd.cri.v1.runtime`: 1,
	} {
		if err := os.WriteFile(file, []byte("[plugins."+table+"]\na = 1\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if problems := unknownPlugins([]string{file}, daemon.Plugins()); len(problems) != want {
			t.Errorf("%s: got %v", table, problems)
		}
	}
}

package agent

import (
	"context"
	"path/filepath"

	"skerry/pkg/agent/runtime"
	"skerry/pkg/datadir"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/cni"
)

// networkUnits need no API: they start from the cached settings and Nodes.
func (n *Node) networkUnits() []lifecycle.Unit {
	unit := func(name string, run func(context.Context) error) lifecycle.Unit {
		return lifecycle.Unit{Name: name, Needs: []string{credentialsUnit}, Run: lifecycle.Background(run)}
	}
	return []lifecycle.Unit{
		unit("CNI", n.runCNI),
	}
}

func runDir(part string) string { return filepath.Join(datadir.RunDir, part) }

func (n *Node) runCNI(ctx context.Context) error {
	return cni.Run(ctx, cni.Options{
		Plan: n.Plan(), ConfDir: runtime.CNIConfigDir(n.dir), RunDir: runDir("cni"), Custom: n.customCNI, Board: n.env.Problems,
	})
}

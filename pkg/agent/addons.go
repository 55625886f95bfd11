package agent

import (
	"context"

	"k8s.io/client-go/metadata"

	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
	"skerry/pkg/lifecycle"
	"skerry/pkg/localpath"
	"skerry/pkg/network/cni"
	"skerry/pkg/network/policy"
	"skerry/pkg/network/policy/gate"
)

const (
	// policyUnit is ready when a pod that starts would find its NetworkPolicy in place.
	policyUnit = "network policy"
	// volumesUnit is ready when the kubelet can ask for volumes' directories.
	volumesUnit = "volumes"
)

func (n *Node) addonUnits() []lifecycle.Unit {
	return []lifecycle.Unit{
		{Name: policyUnit, Needs: []string{connectedUnit}, Run: n.runPolicy},
		{Name: volumesUnit, Needs: []string{connectedUnit}, Run: n.runVolumes},
	}
}

func (n *Node) runPolicy(ctx context.Context, ready func()) error {
	questions, err := gate.Listen(ctx, gate.Socket)
	if err != nil {
		return err
	}
	if p := n.Plan().Get(); ownsCNI(p) && n.customCNI == nil && p.Firewall.NFTables {
		guarded := make(chan gate.Question)
		go (&cni.SourceGuard{ResultsDir: cni.ResultsDir, Problems: n.env.Problems}).Run(ctx, questions, guarded)
		questions = guarded
	} else if err := cni.RemoveSourceGuard(); err != nil {
		return err
	}
	names, err := metadata.NewForConfig(n.access(joinapi.Reader).REST())
	if err != nil {
		return err
	}
	return policy.Run(ctx, policy.Options{
		Plan: n.Plan(), Pods: &n.view.Pods, API: n.asReader, Metadata: names, CustomCNI: n.customCNI,
		Offline:   func() bool { return !n.offline.Get().Since.IsZero() },
		Leases:    policy.Leases{Dir: datadir.Run("cni"), Results: cni.ResultsDir},
		CacheFile: policy.CacheFile(n.dir), Gate: questions, Problems: n.env.Problems,
	}, ready)
}

func (n *Node) runVolumes(ctx context.Context, ready func()) error {
	return localpath.Node{
		Plan: n.Plan(), API: n.asReader, Dir: n.dir, Paths: n.cfg.Node.StoragePaths,
		Annotate: n.writer.Annotator("volumes"), Problems: n.env.Problems, Log: n.env.Log,
	}.Run(ctx, ready)
}

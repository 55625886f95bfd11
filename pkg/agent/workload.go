package agent

import (
	"context"
	"errors"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/agent/kubelet"
	"skerry/pkg/agent/resolver"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/network/firewall"
	"skerry/pkg/network/plan"
	"skerry/pkg/payload"
	"skerry/pkg/podstop"
)

// toolsDir holds links to the iptables commands of the plan's mode.
const toolsDir = datadir.RunDir + "/tools"

// workloadUnits run pods: containerd, its images, and the kubelet.
func (n *Node) workloadUnits() []lifecycle.Unit {
	beforePrograms := []string{settingsUnit}
	if n.onServer() { // Unpacking would take the processor from the apiserver, for which everything waits.
		beforePrograms = append(beforePrograms, ListeningUnit)
	}
	return []lifecycle.Unit{
		{Name: "programs", Needs: beforePrograms, Run: n.keepPrograms},
		{Name: containerd.Name, Needs: []string{"programs"}, Run: n.runRuntime},
		{Name: "images", Needs: []string{containerd.Name}, Phase: "container runtime and images", Run: n.keepImages},
		{Name: "resolver", Needs: []string{settingsUnit}, Run: func(ctx context.Context, ready func()) error {
			return resolver.Run(ctx, n.cfg.Node.ResolvConf, n.Plan(), &n.view.Nodes, n.env.Problems, ready)
		}},
		{Name: "stranded pods", Needs: []string{"images"}, Run: lifecycle.Background(n.restartStranded)},
		{Name: "stop order", Needs: []string{settingsUnit}, Run: lifecycle.Background(func(ctx context.Context) error {
			podstop.KeepOrder(ctx, &n.view.Pods, n.env.Log)
			<-ctx.Done()
			return nil
		})},
		{Name: kubeletUnit, Needs: []string{connectedUnit, policyUnit, volumesUnit, "images", "resolver"}, Run: lifecycle.Background(func(ctx context.Context) error {
			return child.Process[kubelet.Spec]{
				Name: kubelet.Name, Spec: latest.Map2(ctx, n.Plan(), &n.proxyRestarts, n.kubeletSpec), Env: kubelet.Spec.Env,
				// Longhorn looks for a process called kubelet, and reads this flag there.
				Shown: []string{"--root-dir=" + kubelet.RootDir(n.cfg.Node)},
				Probe: kubelet.Probe(n.cfg),
				Logs:  n.env.Logs, Log: n.env.Log, Problems: n.env.Problems,
			}.Run(ctx)
		})},
	}
}

func (n *Node) keepPrograms(ctx context.Context, ready func()) error {
	if err := errors.Join(atomicfile.Symlink(string(n.dir), datadir.RunningLink),
		firewall.LinkTools(toolsDir, n.Plan().Get().Firewall)); err != nil {
		return err
	}
	return payload.Keep(ctx, n.dir, n.env.Log, n.env.Problems, ready)
}

func ownsCNI(p plan.Plan) bool { return p.Cluster.Backend != config.BackendNone }

func (n *Node) kubeletSpec(p plan.Plan, restarts int) kubelet.Spec {
	spec := kubelet.Spec{
		Dir: n.dir, Node: n.cfg.Node, Logging: n.cfg.Logging, Bind: n.cfg.Network.BindAddress,
		Internal: p.Internal, DNS: p.Cluster.DNS, Domain: p.Cluster.Domain, PodRanges: p.Cluster.PodRanges,
		Runtime: containerd.SocketsOf(n.cfg.Runtime), Path: []string{toolsDir}, Restarts: restarts, NFTables: p.Firewall.NFTables,
		Kubelet: n.access(joinapi.KubeletClient), Proxy: n.access(joinapi.KubeProxy),
		ServingCert: n.bootstrap.CertFile(joinapi.KubeletServing), ServingKey: n.bootstrap.KeyFile(joinapi.KubeletServing),
		ClientCA: n.bootstrap.ClientCAFile(), OnServer: n.onServer(),
	}
	if !p.Cluster.DisableKubeProxy {
		spec.ProxyMode = p.Firewall.Proxy
	}
	return spec
}

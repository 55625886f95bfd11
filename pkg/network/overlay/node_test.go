package overlay

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/cni"
	"skerry/pkg/network/fastpath"
	"skerry/pkg/network/firewall"
	"skerry/pkg/network/host"
	"skerry/pkg/network/overlay/wireguard"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb/model"
)

// In the kernel tests this program stands in for skerry on each host: it runs the network's
// parts without Kubernetes, and a directory of files, one a node, takes the place of the API.
func TestMain(m *testing.M) {
	var err error
	switch os.Args[min(1, len(os.Args)-1)] {
	case "node":
		err = runNode(os.Args[2])
	case wireguard.CommandName:
		err = wireguard.Main(os.Args[2:])
	default:
		_ = flag.Set("test.parallel", "8") // they mostly wait
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type nodeSpec struct {
	API     string
	Node    plan.Node
	Cluster config.Cluster
	Network config.Network
}

// nodeObject is a node's file in the API directory.
type nodeObject struct {
	plan.Node
	Condition corev1.NodeCondition
}

func runNode(description string) error {
	var spec nodeSpec
	if err := json.Unmarshal([]byte(description), &spec); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	problems := health.NewTracker(log)
	cfg, overlayInputs, err := Prepare(ctx, config.Config{Node: config.Node{Name: spec.Node.Name}, Network: spec.Network}, log)
	if err != nil {
		return err
	}
	first, err := host.Read()
	if err != nil {
		return err
	}
	facts, plans, nodes := latest.Of(first), &latest.Value[plan.Plan]{}, &latest.Value[[]plan.Node]{}
	file := filepath.Join(spec.API, spec.Node.Name+".json")
	before, _ := atomicfile.ReadJSON[nodeObject](file) // There is none at the first start.
	annotations, condition := latest.Of(before.Annotations), latest.Of(before.Condition)
	refresh := func() error {
		p, _, err := plan.Compute(plan.Inputs{
			Config: cfg, Cluster: spec.Cluster, Facts: facts.Get(), PodRanges: spec.Node.PodRanges, Overlay: overlayInputs, Previous: plans.Get(),
		})
		if err != nil {
			return err
		}
		plans.Set(p)
		self := nodeObject{spec.Node, condition.Get()}
		self.Internal, self.External, self.Annotations = p.Internal, p.External, annotations.Get()
		if err := atomicfile.WriteJSON(file, self); err != nil {
			return err
		}
		nodes.Set(readNodes(spec.API))
		return nil
	}
	err = refresh()
	if err != nil {
		return err
	}
	go keep(ctx, func() error { return host.Watch(ctx, facts, log) })
	go keep(ctx, func() error {
		return cni.Run(ctx, cni.Options{Plan: plans, ConfDir: "/run/cni", RunDir: "/run/cni-state", Problems: problems})
	})
	go keep(ctx, func() error { return firewall.Run(ctx, firewallOptions(facts, plans, nodes, problems, log)) })
	go runFastPath(ctx, fastpath.Options{Disabled: spec.Network.DisableFastPath, Plan: plans, Facts: facts, Log: log})
	go keep(ctx, func() error {
		return Run(ctx, Options{
			Plan: plans, Nodes: nodes, Facts: facts, StateDir: "/var/lib/overlay", RunDir: "/run/overlay",
			WireGuardCommand: []string{"/proc/self/exe", wireguard.CommandName},
			Annotate:         annotations.Set, SetCondition: condition.Set, Problems: problems, Log: log,
		})
	})
	for ; err == nil && ctx.Err() == nil; err = refresh() {
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

// keep ends the node if one of its parts fails.
func keep(ctx context.Context, run func() error) {
	if err := run(); err != nil && ctx.Err() == nil {
		panic(err)
	}
}

// runFastPath announces a pod for each port of the bridge.
func runFastPath(ctx context.Context, options fastpath.Options) {
	options.Pods = &latest.Value[[]*corev1.Pod]{}
	go keep(ctx, func() error { return fastpath.Run(ctx, options) })
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		ports, _ := os.ReadDir("/sys/class/net/cni0/brif") // There is no bridge at first.
		options.Pods.Set(make([]*corev1.Pod, len(ports)))
	}
}

func readNodes(api string) (nodes []plan.Node) {
	files, _ := filepath.Glob(filepath.Join(api, "*.json")) // The pattern is valid.
	for _, file := range files {
		if object, err := atomicfile.ReadJSON[nodeObject](file); err == nil {
			nodes = append(nodes, object.Node)
		}
	}
	return nodes
}

func firewallOptions(
	facts *latest.Value[host.Facts], plans *latest.Value[plan.Plan], nodes *latest.Value[[]plan.Node], problems *health.Tracker, log *slog.Logger,
) firewall.Options {
	return firewall.Options{
		Published: &latest.Value[model.Published]{}, HostRules: &latest.Value[ruleset.Ruleset]{},
		Facts: facts,
		Plan:  plans, Nodes: nodes, Pods: &latest.Value[[]*corev1.Pod]{}, APIServers: &latest.Value[[]netip.AddrPort]{},
		Annotate: func(map[string]string) {}, Limits: latest.Of[[]model.Limit](nil),
		RestartProxy: func() {}, RunDir: "/run/firewall", Problems: problems, Log: log,
	}
}

// Package agent wires a node: its bootstrap, its plan, its network, the container runtime and the
// kubelet. A server's own node is the same, and joins through loopback.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"

	"skerry/pkg/agent/apiproxy"
	"skerry/pkg/agent/bootstrap"
	"skerry/pkg/agent/containerd"
	"skerry/pkg/agent/nodeview"
	"skerry/pkg/agent/offline"
	"skerry/pkg/agent/preflight"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/diag"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/lifecycle"
	"skerry/pkg/logging"
	"skerry/pkg/network/cni"
	"skerry/pkg/network/host"
	"skerry/pkg/network/openports"
	"skerry/pkg/network/overlay"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/ruleset"
	"skerry/pkg/network/servicelb"
	"skerry/pkg/network/servicelb/model"
	"skerry/pkg/pki"
)

// Env is what the command line gives a node besides its configuration.
type Env struct {
	Started  time.Time
	Log      *slog.Logger
	Logs     logging.Files
	Problems *health.Tracker
	// Ports comes from ResumePorts.
	Ports *servicelb.Held
	// CheckFiles brings the problems about the user's files up to date.
	CheckFiles func()
	// Settings are the configuration's values, as `config show` gives them.
	Settings []config.Setting
	// LastSnapshot is nil on an agent.
	LastSnapshot func() time.Time
	// CAs is the stage of their rotation that a server has started with.
	CAs pki.Epoch
	// WentBack says that the last run was a newer binary's, which failed its trial.
	WentBack bool
	// Announce says that the node is ready, followed by these lines.
	Announce func(lines ...string)
}

// Node is a machine that has passed every check and has changed nothing yet.
type Node struct {
	cfg config.Config
	env Env
	dir datadir.Dir

	bootstrap *bootstrap.Node
	view      *nodeview.View
	writer    *nodeview.Writer
	planner   *planner
	ports     *openports.Keeper

	observed observed
	examiner *diag.Examiner

	// offline says whether the node's cache answers for the API, and cacheCert is its certificate. A server has neither.
	offline   latest.Value[offline.State]
	cacheCert pki.Pair

	// asReader and asKubelet are the API's clients, once the node has its certificates.
	asReader, asKubelet kubernetes.Interface
	proxyPort           net.Listener
	customCNI           []byte
	// limits go from the load balancer to the firewall.
	limits latest.Value[[]model.Limit]
	// The firewall and the load balancer tell each other of these.
	published latest.Value[model.Published]
	hostRules latest.Value[ruleset.Ruleset]
	// advertised goes from the load balancer to BGP.
	advertised latest.Value[[]model.Advertised]
	// unserved says that some LoadBalancer is in trouble, which calls for an examination.
	unserved latest.Value[bool]
	// balancing ends the holding of floating addresses from before a restart, and resumed says that it has ended.
	balancing, resumed latest.Value[bool]
	// proxyRestarts counts requests to restart kube-proxy.
	proxyRestarts latest.Value[int]
	// announced says that the start has ended.
	announced latest.Value[bool]
	// agentlessClient is the join API's on a server that has no node.
	agentlessClient atomic.Pointer[joinapi.Client]
}

// Run runs an agent until ctx ends.
func Run(ctx context.Context, cfg config.Config, env Env) error {
	lock, err := preflight.Check(cfg)
	if err != nil {
		return err
	}
	defer lock.Release()
	token, err := pki.LoadJoinToken(cfg.Join, bootstrap.Proof(datadir.Dir(cfg.DataDir)))
	if err != nil {
		return err
	}
	server, err := url.Parse(cfg.Join.ServerURL)
	if err != nil {
		return fmt.Errorf("parse the server's URL: %w", err)
	}
	node, err := newNode(ctx, cfg, env, server.Host, Listeners(cfg))
	if err != nil {
		return err
	}
	if err := node.bootstrap.Contact(ctx, token); err != nil {
		return err
	}
	node.restoreView()
	if err := node.planner.start(); err != nil {
		return err
	}
	if err := lock.Create(); err != nil {
		return err
	}
	if _, err := node.Begin(ctx); err != nil {
		return err
	}
	if node.cacheCert, err = offline.Certificate(node.Plan().Get().Cluster); err != nil {
		return fmt.Errorf("make the certificate of the node's cache: %w", err)
	}
	return lifecycle.Run(ctx, env.Log, env.Started, node.Units(func() { env.Announce() }))
}

// OnServer returns a server's own node. Its units need DatastoreUnit, ListeningUnit and APIUnit before them.
func OnServer(ctx context.Context, cfg config.Config, env Env, listeners plan.Listeners) (*Node, error) {
	node, err := newNode(ctx, cfg, env, apiproxy.Addr(cfg.Control.Port).String(), listeners)
	if err != nil {
		return nil, err
	}
	node.bootstrap.Settings.Set(joinapi.Settings{Cluster: cfg.Cluster})
	return node, node.planner.start()
}

// Begin makes the changes to the host that come before any unit, and returns the node password.
func (n *Node) Begin(ctx context.Context) (config.Secret, error) {
	if err := datadir.OpenRunDir(); err != nil {
		return "", err
	}
	if n.cfg.Network.OpenPorts {
		n.ports.Sync(ctx) // A server joins etcd only if the others reach it.
	}
	if err := n.planner.holdStandIn(n.Plan().Get()); err != nil {
		return "", err
	}
	return bootstrap.NodePassword(n.dir)
}

// Plan returns the node's plan.
func (n *Node) Plan() *latest.Value[plan.Plan] { return &n.planner.plan }

// Facts returns the host's network.
func (n *Node) Facts() *latest.Value[host.Facts] { return &n.planner.facts }

func newNode(ctx context.Context, cfg config.Config, env Env, server string, listeners plan.Listeners) (*Node, error) {
	cfg, overlayInputs, err := overlay.Prepare(ctx, cfg, env.Log)
	if err != nil {
		return nil, err
	}
	dir := datadir.Dir(cfg.DataDir)
	n := &Node{
		cfg: cfg, env: env, dir: dir,
		bootstrap: &bootstrap.Node{
			Name: cfg.Node.Name, Dir: dir, Server: server,
			OnServer: cfg.Role == config.RoleServer, ServerCAs: env.CAs, Log: env.Log, Problems: env.Problems,
		},
		view:   &nodeview.View{Name: cfg.Node.Name, Problems: env.Problems},
		writer: &nodeview.Writer{},
	}
	n.bootstrap.Postponed = func() bool { return n.offline.Get() != offline.State{} }
	n.examiner = &diag.Examiner{Source: n}
	n.planner = &planner{cfg: cfg, listeners: listeners, overlay: overlayInputs, settings: &n.bootstrap.Settings, nodes: &n.view.Nodes, log: env.Log, problems: env.Problems}
	n.ports = &openports.Keeper{Enabled: cfg.Network.OpenPorts, Dir: dir, Plan: n.Plan(), Nodes: &n.view.Nodes, Problems: env.Problems}
	if cfg.Control.DisableAgent {
		return n, nil
	}
	if path := cfg.Network.FlannelCNIConf; path != "" {
		if n.customCNI, err = cni.ReadCustom(path); err != nil {
			return nil, err
		}
	}
	if n.ownsRuntime() {
		if _, err := containerd.DropIns(dir); err != nil {
			return nil, err
		}
	}
	n.proxyPort, err = apiproxy.Listen(cfg.Join.ProxyPort)
	return n, err
}

func (n *Node) restoreView() {
	n.view.Restore(n.dir.Agent("nodes.json"), n.bootstrap.Settings.Get().ClusterID())
}

func (n *Node) onServer() bool { return n.cfg.Role == config.RoleServer }

func (n *Node) access(credential joinapi.Credential) pki.Access {
	access := n.bootstrap.Access(apiproxy.Addr(n.cfg.Join.ProxyPort), credential)
	access.CA = slices.Concat(access.CA, n.cacheCert.Cert)
	return access
}

// connect makes the clients that the node's parts share.
func (n *Node) connect(context.Context, func()) error {
	var readerErr, kubeletErr error
	n.asReader, readerErr = kubernetes.NewForConfig(n.access(joinapi.Reader).REST())
	n.asKubelet, kubeletErr = kubernetes.NewForConfig(n.access(joinapi.KubeletClient).REST())
	return errors.Join(readerErr, kubeletErr)
}

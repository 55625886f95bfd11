package policy

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"skerry/pkg/apicache"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/policy/gate"
	"skerry/pkg/reconcile"
)

const (
	checkInterval = time.Second
	// The runtime names a lease's pod some milliseconds after the lease appears.
	namingInterval = 10 * time.Millisecond
	namingLimit    = 30 * time.Second
	readTimeout    = 5 * time.Second
	source         = "network-policy"
)

// Options configures Run.
type Options struct {
	Plan *latest.Value[plan.Plan]
	// Pods are this node's own, and nil until the API answers.
	Pods *latest.Value[[]*corev1.Pod]
	API  kubernetes.Interface
	// Metadata, if set, is the same API.
	Metadata metadata.Interface
	Leases   Leases
	// Offline, if set, says that API answers from what the node last knew.
	Offline func() bool
	// CustomCNI is the content of flannel-cni-conf.
	CustomCNI []byte
	CacheFile string
	// Gate has the pods that wait to start. It may be nil.
	Gate     <-chan gate.Question
	Problems *health.Tracker
}

type enforcer struct {
	Options
	table  *nft.Writer
	leases leaseReader
	known  knowledge
	// informed is false until the policies have come from the API or the cache.
	informed bool
	// stale is true while the API may have other policies than known does.
	stale bool

	namespaces *apicache.Cache[*corev1.Namespace]
	directory  *apicache.Cache[*corev1.ConfigMap]

	// enforcing is true while the kernel may hold the table, as it may at a start.
	enforcing bool
	// converged is true if another pass with the same inputs would change nothing.
	converged bool
	unnamed   map[netip.Addr]health.Grace
	asked     []gate.Question
}

// Run enforces the cluster's policies on this node until ctx ends, and leaves the rules in place.
// It calls ready once pods may start.
func Run(ctx context.Context, opts Options, ready func()) error {
	for ctx.Err() == nil {
		off := opts.Plan.Get().Cluster.DisableNetworkPolicy
		runCtx, cancel := opts.Plan.While(ctx, func(p plan.Plan) bool { return p.Cluster.DisableNetworkPolicy == off })
		if off {
			err := errors.Join(os.RemoveAll(opts.CacheFile), os.RemoveAll(podsFile(opts.CacheFile)),
				Remove(opts.Plan.Get().Firewall.NFTables))
			opts.Problems.Set(source, writeProblems(err)...)
			ready()
			admitAll(runCtx, opts.Gate)
		} else {
			(&enforcer{Options: opts, table: nft.NewWriter(TableName), leases: leaseReader{Leases: opts.Leases}, stale: true, enforcing: true}).run(runCtx, ready)
		}
		cancel()
	}
	return nil
}

// Remove deletes the table, on a kernel that has nf_tables.
func Remove(nfTables bool) error {
	if !nfTables {
		return nil
	}
	return nft.NewWriter(TableName).Remove()
}

func (e *enforcer) run(ctx context.Context, ready func()) {
	cached, err := readCache(e.CacheFile)
	if err == nil {
		e.known, e.informed = cached, true
	}
	e.namespaces, e.directory = apicache.Namespaces(e.API).Follow(ctx), pages(e.API).Follow(ctx)
	policies, questions := apicache.NetworkPolicies(e.API).Follow(ctx), reconcile.Collect(ctx, e.Gate)
	var leases latest.Signal
	watching := e.watchLeases(ctx, &leases) == nil

	// The first pass asks nobody, so that a node with a cache starts without a server.
	if e.reconcile(ctx, false); e.informed {
		ready()
	}
	policiesChanged, wait := policies.Changed(), checkInterval
	loop := reconcile.Loop{Inputs: []reconcile.Input{e.Plan, e.Pods, e.namespaces, e.directory, policies, questions, &leases}}
	loop.Run(ctx, func(ctx context.Context, changed bool) reconcile.Next {
		if !changed && watching && e.converged && (!e.enforcing || e.table.Intact()) {
			return reconcile.After(wait)
		}
		select {
		case <-policiesChanged:
			e.stale, policiesChanged = true, policies.Changed()
		default:
		}
		e.asked = append(e.asked, questions.Take()...)
		if wait = e.reconcile(ctx, true); e.informed {
			ready()
		}
		return reconcile.After(wait)
	})
}

// watchLeases may fail on a host that has used up its inotify instances. Polling then does the job.
func (e *enforcer) watchLeases(ctx context.Context, changed *latest.Signal) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = watcher.Close() }) // It holds no data.
	go func() {
		for open := true; open; changed.Raise() {
			select {
			case _, open = <-watcher.Events:
			case _, open = <-watcher.Errors: // Whatever it says, the leases are read again.
			}
		}
	}()
	return errors.Join(os.MkdirAll(e.Leases.network(), 0o755), watcher.Add(e.Leases.network()))
}

// reconcile returns how soon to look again.
func (e *enforcer) reconcile(ctx context.Context, ask bool) time.Duration {
	p := e.Plan.Get()
	if pods := e.Pods.Get(); pods != nil {
		e.known.setOwn(pods)
	}
	if namespaces, whole := e.namespaces.List(); whole {
		e.known.setNamespaces(namespaces)
	}
	if directory, whole := e.directory.List(); whole {
		e.known.setRemote(directory, p.NodeName)
	}
	sandboxes, unnamed := e.known.reportedSandboxes(), []netip.Addr(nil)
	var leasesErr error
	if e.CustomCNI == nil {
		sandboxes, unnamed, leasesErr = e.leases.read()
	}
	existing := slices.Concat(sandboxes, e.waiting())
	e.stale = e.stale || e.known.hasUnvetted(existing)
	if ask && e.stale {
		e.readPolicies(ctx, existing)
	}
	if !e.informed {
		e.answer(nil)
		return checkInterval / 5
	}

	// The cache comes first: after a kill, one that lagged would take the table back to older policies.
	cacheErr := e.known.writeCache(e.CacheFile)
	var problems []health.Problem
	var err error
	wait, wanted := checkInterval, len(e.known.Policies) > 0
	if wanted {
		problems = obstacles(p, e.CustomCNI)
	}
	if wanted && canFilter(p, e.CustomCNI) {
		e.enforcing = true
		// A table written without the leases would close every pod of the node.
		if err = leasesErr; err == nil {
			s := e.known.state(sandboxes)
			s.podRanges = p.Cluster.PodRanges
			err = e.table.Sync(compile(s))
		}
		e.answer(err)
		var overdue []health.Problem
		wait, overdue = e.awaitNames(unnamed)
		problems = append(problems, overdue...)
	} else if e.enforcing {
		err = Remove(p.Firewall.NFTables)
		e.enforcing, e.table = err != nil, nft.NewWriter(TableName)
	}
	e.answer(nil)
	problems = append(problems, writeProblems(errors.Join(err, cacheErr))...)
	e.Problems.Set(source, problems...)
	e.converged = !e.stale && len(problems) == 0 && (!e.enforcing || len(unnamed) == 0)
	return wait
}

// readPolicies asks the API itself: a watch may lag behind the kubelet's, which brought the pod.
func (e *enforcer) readPolicies(ctx context.Context, existing []sandbox) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	offline := func() bool { return e.Offline != nil && e.Offline() }
	wasOffline, vetted := offline(), e.known.Vetted
	if !wasOffline && e.arePoliciesCurrent(ctx) && !offline() {
		e.known.Vetted, e.stale = e.known.pods(existing), false
		return
	}
	list, err := e.API.NetworkingV1().NetworkPolicies("").List(ctx, metav1.ListOptions{})
	if err == nil {
		if e.known.setPolicies(list.Items, existing); wasOffline || offline() {
			e.known.vetOnly(vetted, e.Pods.Get())
		}
		e.informed, e.stale = true, false
		e.Problems.Set(source + "-access")
	} else if apierrors.IsForbidden(err) {
		e.Problems.Set(source+"-access", health.New(codeUnenforced, "this node may not read NetworkPolicies, so it holds back pods that they may select").
			Fix("upgrade the servers first; if they are up to date, restart one, which puts back the role skerry:node-reader"))
	}
}

// arePoliciesCurrent costs the same whatever their size.
func (e *enforcer) arePoliciesCurrent(ctx context.Context) bool {
	if e.Metadata == nil || len(e.known.Policies) == 0 {
		return false
	}
	list, err := e.Metadata.Resource(networkingv1.SchemeGroupVersion.WithResource("networkpolicies")).List(ctx, metav1.ListOptions{})
	return err == nil && e.known.hasPolicies(list.Items)
}

func (e *enforcer) awaitNames(unnamed []netip.Addr) (wait time.Duration, overdue []health.Problem) {
	before, now := e.unnamed, time.Now()
	e.unnamed, wait = map[netip.Addr]health.Grace{}, checkInterval
	for _, addr := range unnamed {
		grace := before[addr]
		grace.Period = namingLimit
		over := grace.Over(now, true)
		e.unnamed[addr], wait = grace, min(wait, namingInterval+grace.Lasted(now)/10)
		if over {
			overdue = append(overdue, health.New("network-policy-unknown-pod", "the container runtime has not said which pod has %s, so that address is closed", addr).
				Fix("check that the runtime keeps its CNI results in %s; if no pod has the address, remove its file in %s", e.Leases.Results, e.Leases.network()))
		}
	}
	return wait, overdue
}

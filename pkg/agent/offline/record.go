package offline

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/latest"
	"skerry/pkg/reconcile"
	"skerry/pkg/upstream/podrefs"
)

const (
	// askAgain is how often what has no watch is asked for: volumes, and what pods may read.
	askAgain    = 10 * time.Minute
	askTimeout  = 20 * time.Second
	reportAfter = time.Minute
)

// nodeReads are the resources that the node's own components list whole, and who may.
var nodeReads = map[resource]joinapi.Credential{
	nodes: joinapi.Reader, endpointSlices: joinapi.Reader,
	{"", "v1", "services", "Service"}:                               joinapi.Reader,
	{"", "v1", "namespaces", "Namespace"}:                           joinapi.Reader,
	{"networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy"}: joinapi.Reader,
	{"networking.k8s.io", "v1", "servicecidrs", "ServiceCIDR"}:      joinapi.KubeProxy,
	{"node.k8s.io", "v1", "runtimeclasses", "RuntimeClass"}:         joinapi.KubeletClient,
	{"storage.k8s.io", "v1", "csidrivers", "CSIDriver"}:             joinapi.KubeletClient,
}

// recorder writes the cache for as long as a server answers.
type recorder struct {
	Options
	cache   store
	mirrors map[subject]*mirror
	changed latest.Signal
	// broken holds the error of a write that has failed. The cache is then written anew.
	broken latest.Value[error]

	// What has been asked since asked: each claim's files, and what each pod may read.
	asked  time.Time
	claims map[claimUse]map[string]bool
	rights map[types.UID][]resource
	index  index
}

func (r *recorder) run(ctx context.Context) {
	r.mirrors = map[subject]*mirror{}
	defer func() { _ = r.follow(ctx, nil) }() // Stopping cannot fail.
	failing := health.Grace{Period: reportAfter}
	loop := reconcile.Loop{
		Inputs: []reconcile.Input{r.Pods, &r.changed}, Resync: askAgain, Debounce: 300 * time.Millisecond,
		Retry: reconcile.Backoff(2*time.Second, time.Minute),
	}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		err := r.pass(ctx)
		if broken := r.broken.Get(); broken != nil {
			// A cache that lags would take the node back in time.
			err = errors.Join(err, broken, r.follow(ctx, nil), atomicfile.Remove(r.cache.indexFile()))
			r.broken.Set(nil)
		}
		if lasting := failing.Over(time.Now(), err != nil); ctx.Err() == nil && (lasting || err == nil) {
			r.report(err)
		}
		return reconcile.RetryIf(err != nil)
	})
}

// wrote takes the result of a write.
func (r *recorder) wrote(err error) {
	if err != nil {
		r.broken.Set(err)
	}
}

func (r *recorder) pass(ctx context.Context) error {
	own := r.Pods.Get()
	if own == nil {
		return nil
	}
	if err := errors.Join(atomicfile.MkdirAll(string(r.cache), 0o700), os.Chmod(string(r.cache), 0o700)); err != nil {
		return err
	}
	// The pods come first, and whatever else fails: the kubelet removes one that a list lacks, and so would run a
	// Job's pod twice.
	keep := map[string]bool{}
	for _, pod := range own {
		r.wrote(errors.Join(r.putPod(pod, keep), r.putTokens(pod, keep)))
	}
	r.wrote(errors.Join(r.cache.keepOnly(pods, keep), r.cache.prune(tokens, keep), atomicfile.Remove(r.cache.sinceFile())))

	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err := r.renew(asking); err != nil {
		return err
	}
	wanted, readersErr := r.subjects(asking, own)
	if err := errors.Join(readersErr, r.follow(ctx, wanted), r.putVolumes(asking, own, keep)); err != nil {
		return err
	}
	for s := range wanted {
		keep[r.cache.file(s.resource, s.namespace, s.name)] = true
	}
	r.finish(keep)
	return nil
}

// renew forgets the answers that have grown old, and looks for lost files.
func (r *recorder) renew(ctx context.Context) error {
	if time.Since(r.asked) < askAgain {
		return nil
	}
	r.wrote(r.cache.check(r.index.Resources))
	client, err := kubernetes.NewForConfig(r.Access(joinapi.Reader).REST())
	if err != nil {
		return err
	}
	info, err := client.Discovery().ServerVersionWithContext(ctx)
	if err == nil {
		r.index = index{Cluster: r.Cluster, Node: r.Plan.Get().NodeName, Version: *info}
		r.asked, r.claims, r.rights = time.Now(), map[claimUse]map[string]bool{}, map[types.UID][]resource{}
	}
	return err
}

// subjects returns all that is to be mirrored, or as much as is known.
func (r *recorder) subjects(ctx context.Context, own []*corev1.Pod) (wanted map[subject]bool, err error) {
	wanted, covered := map[subject]bool{}, map[subject]bool{}
	want := func(s subject) {
		if bare := (subject{resource: s.resource, namespace: s.namespace, name: s.name}); !covered[bare] {
			wanted[s], covered[bare] = true, true
		}
	}
	for resource := range nodeReads {
		want(subject{resource: resource})
	}
	for _, pod := range own {
		secretNames, configMapNames := podrefs.Of(pod)
		for resource, names := range map[resource][]string{secrets: secretNames, configMaps: configMapNames} {
			for _, name := range names {
				want(subject{resource: resource, namespace: pod.Namespace, name: name})
			}
		}
	}
	r.index.Readers = map[types.UID][]resource{}
	for _, pod := range own {
		if file := r.readerToken(pod); file != "" && hasRun(pod) {
			err = errors.Join(err, r.addReader(ctx, pod.UID, file, want))
		}
	}
	return wanted, err
}

// follow starts and stops mirrors until they are those of wanted.
func (r *recorder) follow(ctx context.Context, wanted map[subject]bool) error {
	for s, m := range r.mirrors {
		if !wanted[s] {
			m.stop()
			delete(r.mirrors, s)
		}
	}
	for s := range wanted {
		if r.mirrors[s] != nil {
			continue
		}
		client, err := dynamic.NewForConfig(r.accessTo(s))
		if err != nil {
			return err
		}
		r.mirrors[s] = &mirror{subject: s, cache: r.cache, changed: r.changed.Raise, failed: r.wrote}
		r.mirrors[s].start(ctx, client)
	}
	return nil
}

func (r *recorder) accessTo(s subject) *rest.Config {
	if credential, whole := nodeReads[s.resource]; whole {
		return r.Access(credential).REST()
	}
	access := r.Access(joinapi.KubeletClient).REST()
	if s.tokenFile != "" {
		access = rest.AnonymousClientConfig(access)
		access.BearerTokenFile = s.tokenFile
	}
	return access
}

// finish removes what nobody needs, and writes the index once the node's own lists have arrived.
func (r *recorder) finish(keep map[string]bool) {
	r.index.Resources = slices.Clone(partial)
	dirs := map[string]bool{r.cache.dir(tokens): true}
	for _, resource := range partial {
		r.wrote(r.cache.prune(resource, keep))
		dirs[r.cache.dir(resource)] = true
	}
	old, _ := atomicfile.ReadJSON[index](r.cache.indexFile()) // There may be none.
	for s, m := range r.mirrors {
		dirs[r.cache.dir(s.resource)] = true
		_, needed := nodeReads[s.resource]
		switch had := old.Cluster == r.Cluster && slices.Contains(old.Resources, s.resource); {
		case s.name == "" && (m.whole.Load() || had):
			r.index.Resources = append(r.index.Resources, s.resource)
		case needed:
			return
		}
	}
	slices.SortFunc(r.index.Resources, compareResources)
	r.wrote(atomicfile.WriteJSON(r.cache.indexFile(), r.index))
	entries, err := os.ReadDir(r.cache.objects())
	for _, entry := range entries {
		if dir := filepath.Join(r.cache.objects(), entry.Name()); !dirs[dir] {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	r.wrote(err)
}

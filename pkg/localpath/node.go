package localpath

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/apicache"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
	"skerry/pkg/reconcile"
	"skerry/pkg/socket"
	"skerry/pkg/socket/unixhttp"
)

// recheck is how often a node that has volumes looks at their directories.
const recheck = 5 * time.Second

// Node makes, finds and removes the directories of one node's volumes.
type Node struct {
	Plan *latest.Value[plan.Plan]
	API  kubernetes.Interface
	Dir  datadir.Dir
	// Paths are local-storage-paths.
	Paths    []string
	Annotate func(map[string]string)
	Problems *health.Tracker
	Log      *slog.Logger
}

// Run works until ctx ends. It is ready when the kubelet can ask for directories.
func (n Node) Run(ctx context.Context, ready func()) error {
	d := openDisk(newStorage(n.Plan.Get().Cluster.LocalStoragePath, n.Dir, n.Paths...), n.Log)
	listener, err := socket.ListenPrivate(gateSocket)
	if err != nil {
		return err
	}
	ready()

	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return unixhttp.Serve(ctx, listener, http.HandlerFunc(d.answer)) })
	own := apicache.Volumes(n.API, apicache.Filter{Labels: nodeLabel + "=" + n.Plan.Get().NodeName}).Follow(ctx)
	reconcile.Loop{Inputs: []reconcile.Input{n.Plan, own}, Resync: time.Minute}.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		cluster := n.Plan.Get().Cluster
		d.setStorage(newStorage(cluster.LocalStoragePath, n.Dir, n.Paths...))
		volumes, whole := own.List()
		if enabled := cluster.Enabled(config.LocalStorage); !enabled || !whole {
			if n.Problems.Set("volumes"); !enabled {
				n.Annotate(nil)
			}
			return reconcile.Done
		}
		annotations, problems := d.sync(ctx, volumes, n.API.CoreV1().PersistentVolumes().Get)
		n.Annotate(annotations)
		problems = append(problems, d.orphans(volumes)...)
		if n.Problems.Set("volumes", problems...); len(volumes)+len(problems) == 0 {
			return reconcile.Done
		}
		return reconcile.After(recheck)
	})
	return parts.Wait()
}

// sync takes all of the node's volumes, and returns what its Node is to tell the servers.
func (d *disk) sync(ctx context.Context, volumes []*corev1.PersistentVolume, get getter) (
	annotations map[string]string, problems []health.Problem,
) {
	report := func(err error) {
		if problem, ok := health.As(err); ok {
			problems = append(problems, problem)
		}
	}
	var found, removed []string
	for _, volume := range volumes {
		switch {
		case !isOurs(volume):
			report(health.New(unusable, "%s is not a local volume", describe(volume)).
				Fix("remove the label %s from it", nodeLabel))
		case discarded(volume):
			gone, err := d.reclaim(ctx, volume, get)
			if report(err); gone {
				removed = append(removed, volume.Name)
			}
		default:
			at, err := d.use(volume)
			if volume.Status.Phase != corev1.VolumeReleased { // its user may remove a retained directory
				report(err)
			}
			if at.open != nil {
				report(health.New(exposed, "the host's other users can reach %s in %s: %v", describe(volume), at.path, at.open).
					Fix("close the directory that holds it with `chmod 700`"))
			}
			if at.copy != "" {
				report(health.New(copied, "the pods of %s use %s, and not its copy in %s", describe(volume), at.path, at.copy).
					Fix("remove the copy; to move the volume there, stop its pods and move the directory in use"))
			}
			if err == nil && !knownAsMade(volume) {
				found = append(found, volume.Name)
			}
		}
	}
	d.noteGone(volumes)
	report(d.save())
	annotations = nodemeta.Encode(nodemeta.VolumeRoots, d.storage.allowed())
	nodemeta.VolumeRoot.Write(annotations, d.storage.root)
	nodemeta.VolumeTicket.Write(annotations, d.ledger.Ticket)
	nodemeta.VolumesMade.Write(annotations, found)
	nodemeta.VolumesRemoved.Write(annotations, removed)
	return annotations, problems
}

// orphans names the directories that hold a volume's files and belong to none of this node's volumes.
func (d *disk) orphans(volumes []*corev1.PersistentVolume) (problems []health.Problem) {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := map[string]bool{}
	for _, volume := range volumes {
		known[volume.Name] = true
	}
	paths, _ := d.storage.strays(func(volume string) bool { return known[volume] }, d.ledger.Volumes) // What can be read will do.
	for _, path := range paths {
		problems = append(problems, health.New("local-volume-orphan", "%s has files, and belongs to no volume of this node", path).
			Fix("skerry never deletes it: remove it, or move it elsewhere; to use it again, copy its files into a new claim's directory"))
	}
	return problems
}

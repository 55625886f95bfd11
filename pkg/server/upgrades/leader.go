// Package upgrades is the servers' part in an upgrade: the leader carries the roll on, and each server hands nodes
// their orders and the release.
package upgrades

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/drain"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/reconcile"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upgrade"
)

// idleInterval is how soon a ConfigMap that was applied with kubectl is seen. A watch would cost memory in every cluster.
const idleInterval, activeInterval = 30 * time.Second, time.Second

// Leader carries upgrades on. It keeps nothing but timers, so any server can take over.
type Leader struct {
	Survey
	Records *datastore.Records
	// Snapshot returns where it has saved one, or "" if snapshots are disabled.
	Snapshot func(context.Context) (string, error)
	Log      *slog.Logger

	since map[string]time.Time
	down  map[string]*health.Grace
}

// Run runs until ctx ends.
func (l *Leader) Run(ctx context.Context) error {
	l.since, l.down = map[string]time.Time{}, map[string]*health.Grace{}
	loop := reconcile.Loop{
		Inputs: []reconcile.Input{&l.Records.Current}, Resync: idleInterval, Retry: reconcile.Backoff(activeInterval, idleInterval),
	}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		raising, minorErr := l.raiseMinor(ctx)
		if err := errors.Join(minorErr, l.pass(ctx)); err != nil {
			l.Log.Debug("carrying an upgrade on", "error", err)
			_ = l.change(ctx, func(roll upgrade.Roll) upgrade.Roll { return roll.Hindered(err) }) // A datastore that fails is reported.
			return reconcile.RetryIf(true)
		}
		if raising || l.Records.Current.Get().Roll.Active() {
			return reconcile.After(activeInterval)
		}
		return reconcile.Done
	})
	return nil
}

func (l *Leader) lasted(key string) time.Duration {
	if l.since[key].IsZero() {
		l.since[key] = time.Now()
	}
	return time.Since(l.since[key])
}

// timeOutages fills in for how long each machine has been down without a break.
func (l *Leader) timeOutages(machines []upgrade.Machine, now time.Time) {
	for i, m := range machines {
		if l.down[m.Name] == nil {
			l.down[m.Name] = &health.Grace{}
		}
		l.down[m.Name].Over(now, !m.Healthy)
		machines[i].Down = l.down[m.Name].Lasted(now)
	}
}

func (l *Leader) change(ctx context.Context, change func(upgrade.Roll) upgrade.Roll) error {
	if roll := l.Records.Current.Get().Roll; reflect.DeepEqual(change(roll), roll) {
		return nil
	}
	return l.Records.ChangeRoll(ctx, change)
}

func (l *Leader) pass(ctx context.Context) error {
	object, err := l.API.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, upgrade.ConfigMap, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return errors.Join(l.replace(ctx, upgrade.Roll{}), l.uncordon(ctx))
	case err != nil:
		return err
	}
	if err := l.follow(ctx, object); err != nil {
		return err
	}
	if err := errors.Join(l.uncordon(ctx), l.showStatus(ctx, object)); err != nil {
		return err
	}
	switch roll := l.Records.Current.Get().Roll; roll.Phase {
	case upgrade.Saving:
		return l.save(ctx)
	case upgrade.Rolling:
		return errors.Join(lifecycle.AtOnce(roll.At(upgrade.Draining), func(node string) error { return l.drain(ctx, node, roll) })...)
	}
	return nil
}

func (l *Leader) replace(ctx context.Context, next upgrade.Roll) error {
	return l.change(ctx, func(before upgrade.Roll) upgrade.Roll {
		next.Cordoned, next.Nudges = before.Cordoned, before.Nudges
		return next
	})
}

// follow begins the roll that the ConfigMap asks for, or takes its next step.
func (l *Leader) follow(ctx context.Context, object *corev1.ConfigMap) error {
	id, roll := upgrade.ID(string(object.UID), object.Data), l.Records.Current.Get().Roll
	request, err := upgrade.ParseRequest(object.Data)
	switch {
	case err != nil:
		// With no ID, so that the roll begins once the mistake is mended.
		return l.replace(ctx, upgrade.Roll{}.Stop("the ConfigMap "+upgrade.ConfigMap+" cannot be used: "+err.Error()))
	case id == roll.ID && !roll.Active():
		return nil
	}
	cluster, err := l.look(ctx, l.Records.Current.Get())
	if err != nil {
		return err
	}
	l.timeOutages(cluster.Machines, time.Now())
	if cluster.Lasted = l.lasted; id == roll.ID {
		return l.change(ctx, func(roll upgrade.Roll) upgrade.Roll {
			roll.Pace = request.Pace
			return roll.Advance(cluster)
		})
	}
	dropped, err := l.droppedAPIs(ctx, l.Records.Current.Get(), cluster, request.Version.Minor)
	if roll = upgrade.Begin(id, request, cluster, dropped); err != nil && roll.Active() {
		roll = roll.Stop("cannot tell which APIs are in use: " + err.Error())
	}
	clear(l.since)
	clear(l.down)
	l.Log.Info("checking an upgrade to " + request.Version.String())
	return l.replace(ctx, roll)
}

func (l *Leader) showStatus(ctx context.Context, object *corev1.ConfigMap) error {
	status := l.Records.Current.Get().Roll.Summary()
	if object.Data[upgrade.KeyStatus] == status {
		return nil
	}
	return setKeys(ctx, l.API, map[string]string{upgrade.KeyStatus: status})
}

func setKeys(ctx context.Context, api kubernetes.Interface, data map[string]string) error {
	patch, err := json.Marshal(struct {
		Data map[string]string `json:"data"`
	}{data})
	if err == nil {
		_, err = api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(ctx, upgrade.ConfigMap, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (l *Leader) save(ctx context.Context) error {
	location, err := l.Snapshot(ctx)
	return l.change(ctx, func(roll upgrade.Roll) upgrade.Roll {
		if err != nil {
			return roll.Stop(err.Error())
		}
		roll.Phase, roll.Snapshot = upgrade.Rolling, location
		return roll
	})
}

// drain ends early if the roll is changed from outside.
func (l *Leader) drain(ctx context.Context, name string, roll upgrade.Roll) error {
	draining, stop := l.Records.Current.While(ctx, func(now datastore.Cluster) bool { return now.Roll.Nudges == roll.Nudges })
	defer stop()
	node, err := l.API.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && !node.Spec.Unschedulable {
		// Noted first, so that no crash leaves the node cordoned.
		if err = l.change(ctx, func(roll upgrade.Roll) upgrade.Roll {
			roll.Cordoned = append(without(roll.Cordoned, name), name)
			return roll
		}); err == nil {
			err = drain.Cordon(ctx, l.API, name, true)
		}
	}
	if err == nil {
		err = drain.Evict(draining, l.API, name, roll.Timeout, false)
	}
	problem, refused := health.As(err)
	if err != nil && !refused && !apierrors.IsNotFound(err) { // A server may have no Node.
		return err
	}
	return l.change(ctx, func(roll upgrade.Roll) upgrade.Roll {
		return roll.With(name, func(target *upgrade.Target) {
			if target.Step == upgrade.Draining && refused {
				target.Fail(fmt.Sprintf("%s; pods keep running through an upgrade without drain", problem.Cause))
			} else if target.Step == upgrade.Draining {
				target.Step = upgrade.Restarting
			}
		})
	})
}

func (l *Leader) uncordon(ctx context.Context) error {
	roll := l.Records.Current.Get().Roll
	for _, name := range roll.Cordoned {
		if roll.Active() && slices.Contains(roll.At(upgrade.Draining, upgrade.Restarting), name) {
			continue
		}
		if err := drain.Cordon(ctx, l.API, name, false); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if err := l.change(ctx, func(roll upgrade.Roll) upgrade.Roll {
			roll.Cordoned = without(roll.Cordoned, name)
			return roll
		}); err != nil {
			return err
		}
	}
	return nil
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(other string) bool { return other == name })
}

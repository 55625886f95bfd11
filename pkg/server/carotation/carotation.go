// Package carotation replaces a cluster's CAs in stages. All its state is in the CA bundle and on the Nodes, so any
// leader takes it up where another has left it. A machine follows a stage by restarting skerry, which pods outlive.
package carotation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/nodemeta"
	"skerry/pkg/pki"
	"skerry/pkg/reconcile"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/join"
)

// followLimit is how long a Ready agent may take to follow a stage. One that has not by then is of too old a release.
const followLimit = 5 * time.Minute

// Rotator is one server's hold on the rotation.
type Rotator struct {
	Records *datastore.Records
	API     kubernetes.Interface
	Tokens  join.Tokens
	// Absent names the servers that do not answer.
	Absent   func(context.Context) []string
	Snapshot func(context.Context) error
	Problems *health.Tracker
}

// Status is where a rotation stands. Its JSON form is the output of `certificate rotate-ca --status`.
type Status struct {
	Stage   pki.Stage `json:"stage"`
	Started time.Time `json:"started,omitzero"`
	// Waiting are the machines that run and have not followed the stage, and Off the nodes that it no longer waits for.
	Waiting []string `json:"waiting"`
	Off     []string `json:"off"`
	// OldPods were started before the rotation, and may have read only the old CA.
	OldPods []string `json:"oldPods"`
}

// ServersBehind names those that have not restarted for the present stage, or are not steady yet.
func ServersBehind(cluster datastore.Cluster) (names []string) {
	rotation := cluster.Bundle.Rotation
	for _, server := range cluster.Servers {
		if run := cluster.Versions.Servers[server.Name]; rotation.UnderWay() && run.CAs != rotation.Epoch() || !run.Steady {
			names = append(names, server.Name)
		}
	}
	return names
}

func (r Rotator) status(ctx context.Context, cluster datastore.Cluster) (Status, error) {
	rotation := cluster.Bundle.Rotation
	status := Status{Stage: rotation.Stage, Started: rotation.Started, Waiting: []string{}, Off: []string{}, OldPods: []string{}}
	if rotation.ID == "" {
		return status, nil
	}
	if rotation.UnderWay() {
		status.Waiting = append(status.Waiting, ServersBehind(cluster)...)
	}
	nodes, err := r.API.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return status, err
	}
	for _, node := range nodes.Items {
		switch {
		case slices.Contains(status.Waiting, node.Name), pki.Epoch(nodemeta.CAEpoch.Read(node.Annotations)) == rotation.Epoch():
		case plan.IsReady(&node) && !passedOver(&node, rotation) && (rotation.Stage != pki.Reissued || time.Since(rotation.Trusted) < followLimit):
			status.Waiting = append(status.Waiting, node.Name)
		default:
			status.Off = append(status.Off, node.Name)
		}
	}
	return status, nil
}

// passedOver reports whether the first stage has waited for a node in vain, so that no later one need.
func passedOver(node *corev1.Node, rotation pki.Rotation) bool {
	return rotation.Stage != pki.Trusting && !strings.HasPrefix(nodemeta.CAEpoch.Read(node.Annotations), rotation.ID) &&
		plan.Condition(node, corev1.NodeReady).LastTransitionTime.Add(followLimit).Before(rotation.Trusted)
}

// Status also lists the old pods.
func (r Rotator) Status(ctx context.Context) (Status, error) {
	if err := r.Records.Refresh(ctx); err != nil {
		return Status{}, err
	}
	status, err := r.status(ctx, r.Records.Current.Get())
	if r.Records.Current.Get().Bundle.Rotation.Moving() {
		if absent := r.Absent(ctx); len(absent) > 0 {
			status.Waiting = absent // No other server restarts meanwhile.
		}
	}
	if err != nil || status.Stage != pki.Reissued && status.Stage != pki.Rotated {
		return status, err
	}
	pods, err := r.API.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running", ResourceVersion: "0"})
	if err != nil {
		return status, err
	}
	for _, pod := range pods.Items {
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Running != nil && c.State.Running.StartedAt.Time.Before(r.Records.Current.Get().Bundle.Rotation.Trusted)
		}) {
			status.OldPods = append(status.OldPods, pod.Namespace+"/"+pod.Name)
		}
	}
	slices.Sort(status.OldPods)
	return status, nil
}

// Request begins a rotation.
type Request struct {
	// Own are the user's CAs, if there are any.
	Own pki.CAs
	// Force goes on although the old CA cannot vouch for the new.
	Force bool
}

const codeRefused health.Code = "rotation-refused"

// Begin makes the new CAs.
func (r Rotator) Begin(ctx context.Context, request Request) error {
	if err := r.checkQuiet(ctx); err != nil {
		return err
	}
	return r.Records.ChangeBundle(ctx, func(cluster *datastore.Cluster) error {
		rotation, bridged, err := cluster.Bundle.NewRotation(request.Own, time.Now())
		switch behind := ServersBehind(*cluster); {
		case err != nil:
			return err
		case cluster.Bundle.Rotation.UnderWay():
			return health.New(codeRefused, "a rotation is under way").Fix("follow it with `skerry certificate rotate-ca`, without --path")
		case len(behind) > 0:
			return health.New(codeRefused, "the server %s is only starting, or of a release that cannot rotate", health.List(behind)).
				Fix("try again in a minute, or upgrade it")
		case request.Own.SharesKeyWith(cluster.Bundle.CAs):
			return health.New(codeRefused, "one of these keys is in use already").Fix("give new ones, or leave it out for skerry to make")
		case !bridged && !request.Force:
			return health.New(codeRefused, "the present server CA may not sign another CA, so pods that read the CA only once would lose the API").
				Fix("add --force, and restart those pods as soon as the stage is reissuing")
		}
		cluster.Bundle.Rotation = rotation
		return nil
	})
}

func (r Rotator) checkQuiet(ctx context.Context) error {
	if r.Records.Current.Get().Roll.Active() {
		return health.New(codeRefused, "an upgrade is under way").Fix("let it end first")
	}
	if absent := r.Absent(ctx); len(absent) > 0 {
		return health.New(codeRefused, "the server %s does not answer", health.List(absent)).Fix("start it, or remove it")
	}
	return nil
}

// Finish drops the old CAs, and replaces every other secret that a holder of them could know. force leaves out the
// nodes that are off.
func (r Rotator) Finish(ctx context.Context, force bool) error {
	if err := r.checkQuiet(ctx); err != nil {
		return err
	}
	return r.Records.ChangeBundle(ctx, func(cluster *datastore.Cluster) error {
		status, err := r.status(ctx, *cluster)
		switch {
		case err != nil:
			return err
		case status.Stage != pki.Reissued:
			return health.New(codeRefused, "no rotation waits to be finished").Fix("`skerry certificate rotate-ca --status` shows where the last one stands")
		case len(status.Waiting) > 0:
			return health.New(codeRefused, "%s has no new certificates yet", health.List(status.Waiting)).Fix("try again in a minute")
		case len(status.Off) > 0 && !force:
			return health.New(codeRefused, "%s is off or too old, and has no new certificates", health.List(status.Off)).
				Fix("start, upgrade or remove it; or add --force, after which it joins again only with a new token")
		case len(cluster.Bundle.Keyring.Keys) > 0 && !cluster.Bundle.Keyring.Converged():
			return health.New(codeRefused, "the key for Secrets is being replaced").Fix("try again when `skerry secrets-encrypt status` shows that it is done")
		}
		bundle := cluster.Bundle.Retire(cluster.Token.Password).WithoutOldCAs()
		bundle.Keyring = bundle.Keyring.Renewed()
		cluster.Bundle, cluster.Token.Password = bundle, pki.NewPassword()
		return nil
	})
}

// Lead begins each stage once all have followed the one before, until ctx ends.
func (r Rotator) Lead(ctx context.Context) error {
	const source = "rotation's stage"
	defer r.Problems.Set(source)
	failing, agents := health.Grace{Period: 30 * time.Second}, health.Grace{Period: followLimit}
	loop := reconcile.Loop{Inputs: []reconcile.Input{&r.Records.Current}, Retry: reconcile.Backoff(time.Second, 10*time.Second)}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		cluster := r.Records.Current.Get()
		moving := cluster.Bundle.Rotation.Moving()
		late := agents.Over(time.Now(), moving && len(ServersBehind(cluster)) == 0)
		var err error
		if moving {
			err = r.advance(ctx, cluster, late)
		}
		r.Problems.SetIf(source, failing.Over(time.Now(), err != nil),
			health.New("rotation-stuck", "the rotation of the CAs cannot go on: %v", err).Fix("mend that; it tries again by itself"))
		if moving && err == nil {
			return reconcile.After(time.Second)
		}
		return reconcile.RetryIf(err != nil)
	})
	return nil
}

func (r Rotator) advance(ctx context.Context, cluster datastore.Cluster, late bool) error {
	// A node that is off catches up when it starts: the old CAs are trusted until the admin finishes.
	status, err := r.status(ctx, cluster)
	if err != nil || len(status.Waiting) > 0 && !late {
		return err
	}
	if status.Stage == pki.Dropping {
		if err := r.cleanUp(ctx); err != nil {
			return err
		}
		if err := r.Snapshot(ctx); err != nil { // The new token opens no earlier one.
			return err
		}
	}
	next := map[pki.Stage]pki.Stage{pki.Trusting: pki.Reissuing, pki.Reissuing: pki.Reissued, pki.Dropping: pki.Rotated}[status.Stage]
	return r.Records.ChangeBundle(ctx, func(now *datastore.Cluster) error {
		rotation := &now.Bundle.Rotation
		if rotation.Stage != status.Stage || len(ServersBehind(*now)) > 0 {
			return errors.New("the cluster has changed meanwhile")
		}
		if rotation.Stage = next; next == pki.Reissuing {
			rotation.Trusted = time.Now()
		}
		return nil
	})
}

// cleanUp ends the created tokens, and has Kubernetes write anew what it would leave with the old CAs.
func (r Rotator) cleanUp(ctx context.Context) error {
	tokens, err := r.Tokens.List(ctx)
	for _, token := range tokens {
		err = errors.Join(err, r.Tokens.Delete(ctx, token.ID))
	}
	secrets, listErr := r.API.CoreV1().Secrets("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)})
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	for _, secret := range secrets.Items {
		patch := []byte(`{"data":{"token":null}}`)
		_, err := r.API.CoreV1().Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsInvalid(err) { // It may be immutable.
			return err
		}
	}
	// The apiservers only ever add to the CAs in it, and aggregated APIs trust those.
	err = r.API.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, "extension-apiserver-authentication", metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Problems returns the one of a rotation that waits for the admin.
func Problems(rotation pki.Rotation) []health.Problem {
	if rotation.Stage != pki.Reissued {
		return nil
	}
	return []health.Problem{health.New("rotation-unfinished", "the cluster has new CAs, and still trusts the old ones").
		Fix("run `skerry certificate rotate-ca` on a server, which says what to do before the last stage")}
}

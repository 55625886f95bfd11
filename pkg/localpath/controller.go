package localpath

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"skerry/pkg/mirror"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 15 * time.Second
)

// Controller writes and deletes the PersistentVolumes. One server runs it.
type Controller struct {
	API    kubernetes.Interface
	Events record.EventRecorder
}

// Run works until ctx ends.
func (c Controller) Run(ctx context.Context) error {
	changed := mirror.NewSignal()
	ours := volumes(c.API, nodeLabel).Follow(ctx, changed)
	all := mirror.Source[*corev1.PersistentVolumeClaim]{
		Client: c.API.CoreV1().RESTClient(), Resource: "persistentvolumeclaims", Kind: &corev1.PersistentVolumeClaim{},
	}.Follow(ctx, changed)
	for wait := firstRetry; ; {
		var retry <-chan time.Time
		claims, _ := all.List()
		volumes, _ := ours.List()
		if !c.reconcile(ctx, claims, volumes) {
			retry = time.After(wait)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
			wait = firstRetry
		case <-retry:
			wait = min(2*wait, lastRetry)
		}
	}
}

// reconcile reports whether nothing is left to wait for.
func (c Controller) reconcile(ctx context.Context, claims []*corev1.PersistentVolumeClaim, volumes []*corev1.PersistentVolume) bool {
	done := true
	for _, claim := range claims {
		if claim.Annotations[volumehelpers.AnnStorageProvisioner] != Provisioner || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil {
			continue
		}
		if err := c.provision(ctx, claim); err != nil && !apierrors.IsAlreadyExists(err) {
			c.Events.Event(claim, corev1.EventTypeWarning, "ProvisioningFailed", err.Error())
			done = false
		}
	}
	for _, volume := range volumes {
		if discarded(volume) && !c.deleteOnceRemoved(ctx, volume) {
			done = false
		}
	}
	return done
}

func (c Controller) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class, err := c.API.StorageV1().StorageClasses().Get(ctx, volumehelpers.GetPersistentVolumeClaimClass(claim), metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := refusal(claim, class); err != nil {
		return err
	}
	node, err := c.API.CoreV1().Nodes().Get(ctx, claim.Annotations[volumehelpers.AnnSelectedNode], metav1.GetOptions{})
	if err != nil {
		return err
	}
	volume, err := volumeFor(claim, class, node)
	if err == nil {
		_, err = c.API.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{})
	}
	return err
}

// deleteOnceRemoved keeps the volume of a node that is away, which still has its data.
func (c Controller) deleteOnceRemoved(ctx context.Context, volume *corev1.PersistentVolume) bool {
	node, err := c.API.CoreV1().Nodes().Get(ctx, volume.Labels[nodeLabel], metav1.GetOptions{})
	if err != nil || !slices.Contains(strings.Split(node.Annotations[removedAnnotation], ","), volume.Name) {
		return false
	}
	err = c.API.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, *metav1.NewPreconditionDeleteOptions(string(volume.UID)))
	return err == nil || apierrors.IsNotFound(err)
}

// Package localpath provisions volumes as directories on the node that a pod is scheduled to.
//
// A server writes the PersistentVolume with the ticket of the node's machine. Only that machine makes
// the directory, once, and says so on its Node; the server then takes the ticket off. When a released
// volume is to be deleted, the node removes the directory and says so too; the server then deletes
// the object. So a node writes nothing that is shared, and no helper pod runs.
package localpath

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"skerry/pkg/nodemeta"
)

// Provisioner is k3s's name for it, so that users' own StorageClasses keep working.
const Provisioner = "rancher.io/local-path"

const (
	// nodeLabel names, on a volume, the node that holds it.
	nodeLabel = "skerry.io/local-path-node"
	// stateAnnotation, on a volume, is the ticket of the one machine that may make its directory, and then made.
	stateAnnotation = "skerry.io/local-path-state"
	made            = "made"

	maxFileName    = 255
	requestTimeout = 10 * time.Second
)

func volumeName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

// directoryName takes nothing from the claim but names that the apiserver has checked.
func directoryName(claim *corev1.PersistentVolumeClaim) string {
	name := volumeName(claim) + "_" + claim.Namespace + "_" + claim.Name
	return name[:min(len(name), maxFileName)]
}

// awaitsVolume reports whether a claim is this provisioner's to fulfil.
func awaitsVolume(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[volumehelpers.AnnStorageProvisioner] == Provisioner &&
		claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
}

// describe names a volume as its user knows it.
func describe(volume *corev1.PersistentVolume) string {
	if claim := volume.Spec.ClaimRef; claim != nil {
		return "volume " + volume.Name + " (claim " + claim.Namespace + "/" + claim.Name + ")"
	}
	return "volume " + volume.Name
}

// isOurs reports whether a volume is a directory that skerry looks after.
func isOurs(volume *corev1.PersistentVolume) bool {
	return volume.Labels[nodeLabel] != "" && volume.Spec.Local != nil && filepath.IsAbs(volume.Spec.Local.Path)
}

func knownAsMade(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[stateAnnotation] == made
}

func discarded(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// checkSupported says why a directory cannot be what the claim and its class ask for.
func checkSupported(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	spec := claim.Spec
	switch {
	case claim.Annotations[volumehelpers.AnnSelectedNode] == "":
		return fmt.Errorf("no node is chosen; give the StorageClass %s volumeBindingMode: WaitForFirstConsumer", class.Name)
	case spec.VolumeMode != nil && *spec.VolumeMode != corev1.PersistentVolumeFilesystem:
		return errors.New("a local-path volume is a directory; use volumeMode: Filesystem")
	case slices.Contains(spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(spec.AccessModes, corev1.ReadOnlyMany):
		return errors.New("a local-path volume is on one node; use ReadWriteOnce or ReadWriteOncePod")
	case spec.Selector != nil || spec.DataSource != nil || spec.DataSourceRef != nil:
		return errors.New("a local-path volume starts new and empty; remove the claim's selector and data source")
	}
	return checkParameters(class)
}

func volumeFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, node *corev1.Node) (*corev1.PersistentVolume, error) {
	annotations := map[string]string{volumehelpers.AnnDynamicallyProvisioned: Provisioner}
	path, err := place(claim, class, node, annotations)
	if err != nil {
		return nil, err
	}
	if ticket := nodemeta.VolumeTicket.Read(node.Annotations); ticket != "" {
		annotations[stateAnnotation] = ticket
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: volumeName(claim), Labels: map[string]string{nodeLabel: node.Name}, Annotations: annotations,
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy, MountOptions: class.MountOptions,
			AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
			Capacity: corev1.ResourceList{corev1.ResourceStorage: claim.Spec.Resources.Requests[corev1.ResourceStorage]},
			ClaimRef: &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				Local: &corev1.LocalVolumeSource{Path: path},
			},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{
					Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelHostname]},
				}},
			}}}},
		},
	}, nil
}

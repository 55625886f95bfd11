package offline

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/atomicfile"
	"skerry/pkg/joinapi"
)

// tokenAge is when a stored token is replaced. The API takes a pod's usual token for a year.
const tokenAge = 30 * 24 * time.Hour

func hasRun(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(c corev1.ContainerStatus) bool {
			return c.ContainerID != "" || c.LastTerminationState.Terminated != nil
		})
}

func (r *recorder) putPod(pod *corev1.Pod, keep map[string]bool) error {
	pod = pod.DeepCopy()
	// The kubelet fills it in minutes after a start, and works it out anew at the next.
	pod.Status.Resources = nil
	// With the line down, the image that the pod has run must do.
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			if c.ImagePullPolicy == corev1.PullAlways && hasImage(pod, c.Name) {
				containers[i].ImagePullPolicy = corev1.PullIfNotPresent
			}
		}
	}
	return r.put(pods, pod, keep)
}

func hasImage(pod *corev1.Pod, container string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.Name == container && c.ImageID != "" })
}

func (r *recorder) put(kind resource, object metav1.Object, keep map[string]bool) error {
	keep[r.cache.file(kind, object.GetNamespace(), object.GetName())] = true
	fields, err := unstructuredOf(object)
	if err != nil {
		return err
	}
	return r.cache.put(kind, fields)
}

// tokenFiles returns where the kubelet keeps a pod's tokens, by their audience.
func (o Options) tokenFiles(pod *corev1.Pod) map[string]string {
	files := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if token := source.ServiceAccountToken; token != nil {
				files[token.Audience] = filepath.Join(o.KubeletRoot, "pods", string(pod.UID),
					"volumes", "kubernetes.io~projected", volume.Name, token.Path)
			}
		}
	}
	return files
}

// putTokens does not follow each renewal, which would be a write an hour for every pod.
func (r *recorder) putTokens(pod *corev1.Pod, keep map[string]bool) (err error) {
	for audience, path := range r.tokenFiles(pod) {
		file := r.cache.file(tokens, string(pod.UID), audience)
		keep[file] = true
		if info, err := os.Stat(file); err == nil && time.Since(info.ModTime()) < tokenAge {
			continue
		}
		if token, readErr := os.ReadFile(path); readErr == nil { // A pod that has ended has none.
			err = errors.Join(err, atomicfile.Write(file, token, 0o600))
		}
	}
	return err
}

// token returns the newest that the node has of a pod's.
func (o Options) token(cache store, pod *corev1.Pod, audience string) ([]byte, error) {
	if token, err := os.ReadFile(o.tokenFiles(pod)[audience]); err == nil {
		return token, nil
	}
	return os.ReadFile(cache.file(tokens, string(pod.UID), audience))
}

func (r *recorder) putVolumes(ctx context.Context, own []*corev1.Pod, keep map[string]bool) (err error) {
	for _, pod := range own {
		for _, volume := range pod.Spec.Volumes {
			name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + volume.Name}
			if volume.PersistentVolumeClaim != nil {
				name.Name = volume.PersistentVolumeClaim.ClaimName
			} else if volume.Ephemeral == nil {
				continue
			}
			// A claim that is made again has other pods.
			use := claimUse{pod.UID, name}
			if r.claims[use] == nil {
				files, claimErr := r.putClaim(ctx, name)
				if claimErr != nil && !apierrors.IsNotFound(claimErr) && !apierrors.IsForbidden(claimErr) {
					err = errors.Join(err, claimErr)
					continue
				}
				if len(files) > 0 || hasRun(pod) { // Before, it may be unbound, or not yet the node's to read.
					r.claims[use] = files
				}
			}
			maps.Copy(keep, r.claims[use])
		}
	}
	return err
}

type claimUse struct {
	pod   types.UID
	claim types.NamespacedName
}

// putClaim returns the files that it has written.
func (r *recorder) putClaim(ctx context.Context, name types.NamespacedName) (map[string]bool, error) {
	files := map[string]bool{}
	client, err := kubernetes.NewForConfig(r.Access(joinapi.KubeletClient).REST())
	if err != nil {
		return files, err
	}
	claim, err := client.CoreV1().PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return files, err
	}
	volume, err := client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err == nil && usableAlone(volume) {
		r.wrote(errors.Join(r.put(claims, claim, files), r.put(volumes, volume, files)))
	}
	return files, err
}

// usableAlone reports whether a node may mount the volume without asking who else has: it is on the node's own disk, or
// is meant to be shared.
func usableAlone(volume *corev1.PersistentVolume) bool {
	return volume.Spec.Local != nil || volume.Spec.HostPath != nil ||
		volume.Spec.NFS != nil && slices.ContainsFunc(volume.Spec.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool {
			return mode == corev1.ReadWriteMany || mode == corev1.ReadOnlyMany
		})
}

package localpath

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		UID: "1234", Namespace: "ns", Name: name, Annotations: map[string]string{volumehelpers.AnnSelectedNode: "node"},
	}}
}

func newVolume(t *testing.T, claim string) (disk, *corev1.PersistentVolume) {
	d := disk{root: filepath.Join(t.TempDir(), "storage"), recordFile: filepath.Join(t.TempDir(), "volumes.json")}
	volume, err := volumeFor(newClaim(claim), &storagev1.StorageClass{ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete)},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{rootAnnotation: d.root}}})
	must(t, err)
	return d, volume
}

func mustSync(t *testing.T, d disk, volume *corev1.PersistentVolume, wantRemoved, wantProblems int) {
	t.Helper()
	if removed, problems := d.sync([]*corev1.PersistentVolume{volume}); len(removed) != wantRemoved || len(problems) != wantProblems {
		t.Fatalf("for %s: removed %v, problems %v", volume.Spec.Local.Path, removed, problems)
	}
}

func TestAVolumeIsMadeOnceAndRemovedOnlyWhenDiscarded(t *testing.T) {
	d, volume := newVolume(t, strings.Repeat("long", 63))
	path := volume.Spec.Local.Path
	mustSync(t, d, volume, 0, 0)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o777 {
		t.Fatalf("the directory is %v, %v", info, err)
	}
	must(t, os.Remove(path))
	mustSync(t, d, volume, 0, 1)
	must(t, os.Mkdir(path, 0o777))

	volume.Status.Phase, volume.Spec.PersistentVolumeReclaimPolicy = corev1.VolumeReleased, corev1.PersistentVolumeReclaimRetain
	mustSync(t, d, volume, 0, 0)
	volume.Spec.PersistentVolumeReclaimPolicy, d.root = corev1.PersistentVolumeReclaimDelete, t.TempDir()
	mustSync(t, d, volume, 1, 0)
	if _, err := os.Stat(path); err == nil {
		t.Error("a volume under the earlier root is still there")
	}
}

func TestNothingOutsideAVolumeIsRemoved(t *testing.T) {
	d, volume := newVolume(t, "data")
	mustSync(t, d, volume, 0, 0)
	own, outside, neighbour := volume.Spec.Local.Path, filepath.Join(filepath.Dir(d.root), "pvc-1234_ns_data"), filepath.Join(d.root, "pvc-5678_ns_data")
	for _, dir := range []string{outside, neighbour} {
		must(t, os.MkdirAll(dir+"/precious", 0o700))
	}
	must(t, os.Symlink(outside, own+"/link"))
	volume.Status.Phase = corev1.VolumeReleased
	for _, path := range []string{outside, neighbour, d.root, d.root + "/", own + "/..", own + "/link/precious", d.root + "/../pvc-1234_ns_data", ""} {
		volume.Spec.Local.Path = path
		mustSync(t, d, volume, 0, 1)
	}
	volume.Spec.Local.Path = own
	mustSync(t, d, volume, 1, 0)
	for _, dir := range []string{outside, neighbour} {
		_, err := os.Stat(dir + "/precious")
		must(t, err)
	}
}

func TestWhatADirectoryCannotBeIsRefused(t *testing.T) {
	must(t, refusal(newClaim("a"), &storagev1.StorageClass{}))
	type claim = corev1.PersistentVolumeClaim
	for want, change := range map[string]func(*claim, *storagev1.StorageClass){
		"parameters":           func(_ *claim, c *storagev1.StorageClass) { c.Parameters = map[string]string{"pathPattern": "../x"} },
		"WaitForFirstConsumer": func(c *claim, _ *storagev1.StorageClass) { c.Annotations = nil },
		"Filesystem":           func(c *claim, _ *storagev1.StorageClass) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) },
		"one node": func(c *claim, _ *storagev1.StorageClass) {
			c.Spec.AccessModes = append(c.Spec.AccessModes, corev1.ReadWriteMany)
		},
		"empty": func(c *claim, _ *storagev1.StorageClass) { c.Spec.DataSource = &corev1.TypedLocalObjectReference{} },
	} {
		asked, class := newClaim("a"), &storagev1.StorageClass{}
		change(asked, class)
		if err := refusal(asked, class); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %v", want, err)
		}
	}
}

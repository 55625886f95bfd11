package localpath

import (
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

func TestWhatADirectoryCannotBeIsRefused(t *testing.T) {
	must(t, checkSupported(newClaim("a"), &storagev1.StorageClass{}))
	type claim = corev1.PersistentVolumeClaim
	for want, change := range map[string]func(*claim, *storagev1.StorageClass){
		"unknown parameter":    func(_ *claim, c *storagev1.StorageClass) { c.Parameters = map[string]string{"nodepath": "/x"} },
		"WaitForFirstConsumer": func(c *claim, _ *storagev1.StorageClass) { c.Annotations = nil },
		"Filesystem":           func(c *claim, _ *storagev1.StorageClass) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) },
		"one node": func(c *claim, _ *storagev1.StorageClass) {
			c.Spec.AccessModes = append(c.Spec.AccessModes, corev1.ReadWriteMany)
		},
		"empty": func(c *claim, _ *storagev1.StorageClass) { c.Spec.DataSource = &corev1.TypedLocalObjectReference{} },
	} {
		asked, class := newClaim("a"), &storagev1.StorageClass{}
		change(asked, class)
		if err := checkSupported(asked, class); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %v", want, err)
		}
	}
}

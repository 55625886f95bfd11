package localpath

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/nodemeta"
)

const byName = "{{ .PVC.Namespace }}/{{ .PVC.Name }}"

func TestAClassStaysInsideWhatTheNodeAllows(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: nodemeta.Encode(nodemeta.VolumeRoots, []string{"/v", "/hdd"})}}
	nodemeta.VolumeRoot.Write(node.Annotations, "/v")
	claim := newClaim("a")
	claim.Annotations["up"], claim.Annotations["other"] = "../../..", "../../shop/db"
	for _, c := range []struct{ root, pattern, unsafe, want string }{
		{"/hdd/", "", "", "/hdd/pvc-1234_ns_a<nil>"},
		{"/hdd", byName + "/", "", "/hdd/ns/a<nil>"},
		{"", "{{ .PVName }}", "", "/v/pvc-1234<nil>"},
		{"", "{{ .PVC.Name }}", "true", "/v/a<nil>"},
		{"", "{{ .PVC.Name }}", "", "another claim could get"},
		{"", byName + "/{{ .PVC.Annotations.other }}", "", "another claim could get"},
		{"", byName + "/{{ .PVC.Annotations.up }}", "true", "no directory of its own"},
		{"", "/etc", "true", "no directory of its own"},
		{"", "pvc-99_shop_db", "true", "no directory of its own"},
		{"", "{{ .PVC.Labels.none }}", "true", "fails"},
		{"/hdd/../etc", "", "", "does not allow volumes in /etc"},
	} {
		class := &storagev1.StorageClass{Parameters: map[string]string{nodePath: c.root, pathPattern: c.pattern, allowUnsafe: c.unsafe}}
		path, err := place(claim, class, node, map[string]string{})
		if got := fmt.Sprintf("%s%v", path, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

// onDisk gives the rig's volume a class with a second disk and this pattern, and returns the disk's directory.
func (r *rig) onDisk(pattern string) string {
	hdd := filepath.Join(r.TempDir(), "hdd")
	must(r.T, os.Mkdir(hdd, 0o755))
	r.setStorage(newStorage("", r.storage.dataDir, hdd))
	annotations, _ := r.sync(r.Context(), nil, r.get)
	class := &storagev1.StorageClass{
		ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete), Parameters: map[string]string{nodePath: hdd, pathPattern: pattern},
	}
	volume, err := volumeFor(newClaim("a"), class, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Annotations: annotations}})
	must(r.T, err)
	r.volume.Annotations, r.volume.Spec, r.path = volume.Annotations, volume.Spec, volume.Spec.Local.Path
	return hdd
}

func TestOnlyADirectoryThatBeganEmptyIsDeletedWithItsClaim(t *testing.T) {
	for _, c := range []struct {
		pattern string
		before  bool
	}{{"", false}, {byName, false}, {byName, true}} {
		r := newRig(t)
		if r.onDisk(c.pattern); c.before {
			must(t, os.MkdirAll(r.path, 0o755))
			fill(t, r.path)
		}
		found, err := r.use(r.volume)
		if err != nil || found.path != r.path || found.open != nil {
			t.Fatalf("%+v: %+v, %v", c, found, err)
		}
		fill(t, r.path)
		r.mustUse(r.path)
		r.volume.Status.Phase = corev1.VolumeReleased
		if removed, err := r.reclaim(t.Context(), r.volume, r.get); removed == c.before || exists(r.path) != c.before {
			t.Errorf("%+v: removed is %t (%v)", c, removed, err)
		}
	}
}

func TestNothingIsMadeWhereTheNodeDoesNotAllowIt(t *testing.T) {
	for want, change := range map[string]func(r *rig, hdd string){
		"remove the link":     func(r *rig, hdd string) { must(t, os.Symlink(t.TempDir(), hdd+"/ns")) },
		"local-storage-paths": func(r *rig, _ string) { r.setStorage(newStorage("", r.storage.dataDir)) },
		"mount its disk":      func(_ *rig, hdd string) { must(t, os.Remove(hdd)) },
		"nothing is mounted": func(r *rig, hdd string) {
			r.fstab = hdd + ".fstab"
			must(t, os.WriteFile(r.fstab, []byte("# a b\nLABEL=hdd "+hdd+"/ ext4 nofail 0 2\n"), 0o600))
		},
		"leaves it alone": func(r *rig, _ string) { r.volume.Annotations[dirAnnotation] = "../beside" },
	} {
		r := newRig(t)
		change(r, r.onDisk(byName))
		if _, err := r.use(r.volume); err == nil || !strings.Contains(err.Error(), want) || exists(r.storage.home(r.volume)) {
			t.Errorf("%q is not in %v, or the directory was made", want, err)
		}
	}
}

package localpath

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"skerry/pkg/datadir"
)

func addVolume(t *testing.T, inventory *Inventory, name, node, root string) (path string) {
	t.Helper()
	path = filepath.Join(root, name+"_ns_data")
	var stored bytes.Buffer
	must(t, protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(&corev1.PersistentVolume{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{nodeLabel: node}},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef:               &corev1.ObjectReference{Namespace: "ns", Name: "data"},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path}},
		},
	}, &stored))
	must(t, inventory.Add("/registry/persistentvolumes/"+name, stored.Bytes()))
	return path
}

func fill(t *testing.T, dir string) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	must(t, os.WriteFile(dir+"/rows", []byte("rows"), 0o600))
}

func mustMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("%q is not in:\n%s", pattern, text)
		}
	}
}

func TestTheInventoryListsWhatARestoreExpects(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	var inventory Inventory
	must(t, inventory.Add("/registry/pods/ns/web", []byte("anything")))
	if lines := inventory.Report("a", dir); len(lines) > 0 {
		t.Errorf("a cluster without volumes gives %q", lines)
	}
	fill(t, addVolume(t, &inventory, "pvc-1", "a", dir.Storage()))
	addVolume(t, &inventory, "pvc-2", "a", dir.Storage())
	must(t, os.Mkdir(addVolume(t, &inventory, "pvc-3", "a", dir.Storage()), 0o777))
	addVolume(t, &inventory, "pvc-4", "a", t.TempDir())
	fill(t, dir.Storage()+"/pvc-4_ns_data")
	addVolume(t, &inventory, "pvc-5", "b", dir.Storage())
	fill(t, dir.Storage()+"/pvc-6_ns_newer")
	root := regexp.QuoteMeta(dir.Storage())
	mustMatch(t, strings.Join(inventory.Report("a", dir), "\n"),
		`present +`+root+`/pvc-1_ns_data +\(claim ns/data\)`, `missing +`+root+`/pvc-2_`, `missing +`+root+`/pvc-3_`,
		`present +`+root+`/pvc-4_`, `node b.*\n +expected +`+root+`/pvc-5_.*\n.*node-name: b`,
		`start-empty/pvc-2. starts it empty`, `stay on disk:\n +`+root+`/pvc-6_ns_newer$`)

	must(t, inventory.Add("/registry/minions/a", nil))
	if report := strings.Join(inventory.Report("a", dir), "\n"); strings.Contains(report, "node-name: b") {
		t.Errorf("one of the snapshot's nodes is told to take another's name:\n%s", report)
	}

	if inventory.Add("/registry/persistentvolumes/pvc-6", []byte("k8s\x00cut")) == nil {
		t.Error("a record that is cut was taken")
	}
	if report := strings.Join(inventory.Report("a", dir), "\n"); strings.Contains(report, "pvc-6") {
		t.Errorf("a directory is called a stray although a record was not read:\n%s", report)
	} else {
		mustMatch(t, report, "cannot be read, and are not listed")
	}
}

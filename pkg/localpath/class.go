package localpath

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/datadir"
	"skerry/pkg/nodemeta"
)

// The parameters of Rancher's provisioner.
const (
	nodePath, pathPattern, allowUnsafe = "nodePath", "pathPattern", "allowUnsafePathPattern"
)

const (
	// rootAnnotation, on a volume, is its class's nodePath, and dirAnnotation what its pathPattern gave.
	rootAnnotation = "skerry.io/local-path-root"
	dirAnnotation  = "skerry.io/local-path-dir"
)

func checkParameters(class *storagev1.StorageClass) error {
	for _, name := range slices.Sorted(maps.Keys(class.Parameters)) {
		if name != nodePath && name != pathPattern && name != allowUnsafe {
			return fmt.Errorf("the StorageClass %s has the unknown parameter %q; make it again with only %s, %s and %s",
				class.Name, name, nodePath, pathPattern, allowUnsafe)
		}
	}
	return nil
}

// place returns where a class puts a claim on a node, and notes on the volume what is not as usual.
func place(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, node *corev1.Node, annotations map[string]string) (string, error) {
	root, allowed := nodemeta.VolumeRoot.Read(node.Annotations), nodemeta.Decode[[]string](nodemeta.VolumeRoots, node.Annotations)
	if !filepath.IsAbs(root) || len(class.Parameters) > 0 && allowed == nil {
		return "", fmt.Errorf("the node %s has not said where it keeps volumes; check that it runs this release of skerry", node.Name)
	}
	if asked := class.Parameters[nodePath]; asked != "" && filepath.Clean(asked) != root {
		if root = filepath.Clean(asked); !slices.Contains(allowed, root) {
			return "", fmt.Errorf("the node %s does not allow volumes in %s; add that to local-storage-paths in its configuration and "+
				"restart skerry there, or keep the StorageClass %s to other nodes with allowedTopologies", node.Name, root, class.Name)
		}
		annotations[rootAnnotation] = root
	}
	dir, err := expand(claim, class)
	if dir != directoryName(claim) {
		annotations[dirAnnotation] = dir
	}
	return filepath.Join(root, dir), err
}

func expand(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (string, error) {
	if class.Parameters[pathPattern] == "" {
		return directoryName(claim), nil
	}
	var text strings.Builder
	pattern, err := template.New(pathPattern).Option("missingkey=error").Parse(class.Parameters[pathPattern])
	if err == nil {
		err = pattern.Execute(&text, struct {
			PVName string
			PVC    metav1.ObjectMeta
		}{volumeName(claim), claim.ObjectMeta})
	}
	dir := filepath.Clean(text.String())
	first, _, _ := strings.Cut(dir, "/")
	// A pattern may take text from the claim, which could otherwise name another namespace's files.
	own := datadir.Within(claim.Namespace+"/"+claim.Name, dir) || strings.Contains(first, volumeName(claim)) ||
		dir == claim.Namespace+"/"+volumeName(claim)
	switch {
	case err != nil:
		return "", fmt.Errorf("the %s of the StorageClass %s fails: %w", pathPattern, class.Name, err)
	case !filepath.IsLocal(dir) || dir == "." || first == privateName || volumeOf(first) != "" && volumeOf(first) != volumeName(claim):
		return "", fmt.Errorf("the %s of the StorageClass %s gives %.200q, which is no directory of its own under the node's path; correct it",
			pathPattern, class.Name, text.String())
	case !own && cmp.Or(class.Parameters[allowUnsafe], class.Annotations[allowUnsafe]) != "true":
		return "", fmt.Errorf("the %s of the StorageClass %s gives %.200q, which another claim could get too; begin it with "+
			`{{ .PVC.Namespace }}/{{ .PVC.Name }}, or add the parameter %s: "true"`, pathPattern, class.Name, dir, allowUnsafe)
	}
	return dir, nil
}

// checkApart refuses a directory that is another volume's, or lies in or around one.
func checkApart(volume *corev1.PersistentVolume, others []corev1.PersistentVolume) error {
	for _, other := range others {
		if other.Name != volume.Name && isOurs(&other) && overlap(volume.Spec.Local.Path, other.Spec.Local.Path) {
			return fmt.Errorf("%s would share files with %s in %s; if that one is Released, `kubectl delete pv %s` "+
				"keeps its files and lets this claim have them", volume.Spec.Local.Path, describe(&other), other.Spec.Local.Path, other.Name)
		}
	}
	return nil
}

func overlap(a, b string) bool { return datadir.Within(a, b) || datadir.Within(b, a) }

// rootOf returns the storage directory that a volume belongs in.
func (s storage) rootOf(volume *corev1.PersistentVolume) string {
	return cmp.Or(volume.Annotations[rootAnnotation], s.root)
}

func isPatterned(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[dirAnnotation] != ""
}

// allowsPatterned reports whether path is a volume's home, below a directory that the node allows and behind no link.
func (s storage) allowsPatterned(volume *corev1.PersistentVolume, path string) bool {
	root := s.rootOf(volume)
	if !isPatterned(volume) || path != s.home(volume) || path == root || !datadir.Within(root, path) || !slices.Contains(s.allowed(), root) {
		return false
	}
	for ; path != root; path = filepath.Dir(path) {
		if _, err := os.Readlink(path); err == nil {
			return false
		}
	}
	return true
}

package localpath

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
)

// disk is a node's volumes. Its record maps each volume that it has made to the directory, so that
// one is made only once, and is still the node's after the root has moved.
type disk struct {
	root, recordFile string
}

// sync returns the discarded volumes whose data is gone.
func (d disk) sync(volumes []*corev1.PersistentVolume) (removed []string, problems []health.Problem) {
	// Without the record, the volumes under the root are still known by their names.
	before, _ := atomicfile.ReadJSON[map[string]string](d.recordFile)
	made := map[string]string{}
	for _, volume := range volumes {
		path, err := d.pathOf(volume, before)
		wasMade := err == nil && before[volume.Name] == path
		switch {
		case err != nil:
		case discarded(volume):
			if err = removeDir(path); err == nil {
				removed = append(removed, volume.Name)
			}
		case wasMade:
			// A new, empty one would hide a disk that is not mounted.
			_, err = os.Stat(path)
		default:
			err = makeDir(path)
		}
		if err == nil || wasMade {
			made[volume.Name] = path
		}
		if err != nil {
			problems = append(problems, health.New("local-volume", "volume %s: %v", volume.Name, err).
				Fix("check that its disk is mounted and can be written; to start it empty, make the directory yourself"))
		}
	}
	if !maps.Equal(made, before) {
		if err := atomicfile.WriteJSON(d.recordFile, made); err != nil {
			problems = append(problems, health.New("local-volume", "recording this node's volumes: %v", err).Fix("check that the data directory can be written"))
		}
	}
	return removed, problems
}

// pathOf trusts no object: whoever may write PersistentVolumes could name any directory in one.
func (d disk) pathOf(volume *corev1.PersistentVolume, made map[string]string) (string, error) {
	if volume.Spec.Local == nil {
		return "", errors.New("it is not a local volume")
	}
	path := volume.Spec.Local.Path
	dir, name := filepath.Split(path)
	underRoot := path == filepath.Clean(path) && filepath.Clean(dir) == filepath.Clean(d.root) &&
		strings.HasPrefix(volume.Name, "pvc-") && strings.HasPrefix(name, volume.Name+"_")
	if recorded, known := made[volume.Name]; underRoot || known && recorded == path {
		return path, nil
	}
	return "", fmt.Errorf("%q is not its directory under %s, so skerry leaves it alone", path, d.root)
}

package localpath

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
)

// Inventory gathers the volumes that a snapshot expects. The zero value is ready to use.
type Inventory struct {
	// Root is default-local-storage-path where the configuration has it. Otherwise the snapshot's counts.
	Root string

	settings   config.Cluster
	nodes      []string
	volumes    []*corev1.PersistentVolume
	waiting    []*corev1.PersistentVolumeClaim
	unreadable int
}

// Add takes a record of the datastore, and ignores those that say nothing of volumes. After an
// error the inventory is still of use, and its report says that it is not whole.
func (i *Inventory) Add(key string, value []byte) error {
	var err error
	switch {
	case key == "/skerry/settings":
		err = json.Unmarshal(value, &i.settings)
	case strings.HasPrefix(key, "/registry/minions/"):
		i.nodes = append(i.nodes, path.Base(key))
	case strings.HasPrefix(key, "/registry/persistentvolumes/"), strings.HasPrefix(key, "/registry/persistentvolumeclaims/"):
		err = i.addObject(value)
	}
	if err != nil {
		i.unreadable++
		return fmt.Errorf("decode %s: %w", key, err)
	}
	return nil
}

func (i *Inventory) addObject(value []byte) error {
	if bytes.HasPrefix(value, []byte("k8s:enc:")) {
		i.unreadable++
		return nil
	}
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
	switch object := object.(type) {
	case *corev1.PersistentVolume:
		if isOurs(object) {
			i.volumes = append(i.volumes, object)
		}
	case *corev1.PersistentVolumeClaim:
		if awaitsVolume(object) {
			i.waiting = append(i.waiting, object)
		}
	}
	return err
}

// Report returns what to tell the user who restores the snapshot on this node. It changes nothing.
func (i *Inventory) Report(node string, dataDir datadir.Dir) []string {
	s := newStorage(cmp.Or(i.Root, i.settings.LocalStoragePath), dataDir)
	remembered, _ := loadLedger(dataDir) // it only adds places to look in, and the node reports its damage
	byNode, known := map[string][]*corev1.PersistentVolume{}, map[string]bool{}
	for _, volume := range i.volumes {
		byNode[volume.Labels[nodeLabel]] = append(byNode[volume.Labels[nodeLabel]], volume)
		known[volume.Name] = true
	}
	lines := reportOwn(s, node, byNode[node], remembered)
	delete(byNode, node)
	for _, other := range slices.Sorted(maps.Keys(byNode)) {
		lines = append(lines, reportOther(s, other, byNode[other], slices.Contains(i.nodes, node))...)
	}
	for _, claim := range i.waiting {
		if name := volumeName(claim); !known[name] {
			known[name] = true
			lines = append(lines, fmt.Sprintf("The claim %s/%s had no volume yet. If it got one later, bring back %s.",
				claim.Namespace, claim.Name, directoryName(claim)))
		}
	}
	if i.unreadable > 0 {
		return append(lines, fmt.Sprintf("%d records of volumes are encrypted or cannot be read, and are not listed. "+
			"After the start, `skerry doctor` names the volumes that are missing.", i.unreadable))
	}
	strays, err := s.strays(func(volume string) bool { return known[volume] }, remembered.Volumes)
	if len(strays) > 0 {
		lines = append(lines, "These directories belong to no volume in the snapshot. They stay on disk:")
	}
	for _, stray := range strays {
		lines = append(lines, "  "+stray)
	}
	if err != nil {
		lines = append(lines, "The storage directory cannot be read to its end: "+err.Error())
	}
	return lines
}

func reportOwn(s storage, node string, volumes []*corev1.PersistentVolume, remembered ledger) (lines []string) {
	var advice []string
	for _, volume := range volumes {
		found, err := s.locate(volume, remembered.Volumes[volume.Name])
		switch {
		case err == nil:
			lines = append(lines, reportLine("present", found.path, volume))
		case volume.Status.Phase == corev1.VolumeReleased:
			lines = append(lines, reportLine("released", volume.Spec.Local.Path, volume))
		case remembered.isToMake(volume):
			lines = append(lines, reportLine("new", s.home(volume), volume))
		default:
			lines = append(lines, reportLine("missing", s.home(volume), volume))
			advice = append(advice, "  "+err.Error())
		}
	}
	if len(lines) > 0 {
		lines = slices.Insert(lines, 0, "The cluster expects these volumes on this node, "+node+":")
	}
	if len(advice) > 0 {
		lines = append(lines, "Bring back the directories that are missing. Their pods wait until you do:")
	}
	return append(lines, advice...)
}

// reportOther suggests that node's name, unless this machine's own is known to the snapshot.
func reportOther(s storage, node string, volumes []*corev1.PersistentVolume, known bool) []string {
	lines := []string{"The cluster expects these volumes on the node " + node + ", which checks them when it starts:"}
	for _, volume := range volumes {
		lines = append(lines, reportLine("expected", volume.Spec.Local.Path, volume))
	}
	advice := "If this machine replaces that one, set `node-name: " + node + "` and restore again."
	if slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return !atomicfile.Missing(s.home(v)) }) {
		advice = "This machine has their directories, but no pod can use them under another node name. " + advice
	} else if known {
		return lines
	}
	return append(lines, advice)
}

func reportLine(state, path string, volume *corev1.PersistentVolume) string {
	line := fmt.Sprintf("  %-8s  %s", state, path)
	if claim := volume.Spec.ClaimRef; claim != nil {
		line += "  (claim " + claim.Namespace + "/" + claim.Name + ")"
	}
	return line
}

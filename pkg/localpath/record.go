package localpath

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
)

// maxGone is how many volumes a node remembers that the cluster has no more, and that a restore may bring back.
const maxGone = 256

// ledger is what a node remembers of its volumes. Its loss makes no directory and deletes none: the ticket goes
// with it, and so does the evidence that a deletion needs.
type ledger struct {
	Ticket string `json:"ticket"`
	// Volumes are by name.
	Volumes map[string]volumeRecord `json:"volumes"`
}

// volumeRecord is one volume in the ledger.
type volumeRecord struct {
	// Path and ID are the directory that pods were last given, and Mount is the mount point of its disk.
	Path  string   `json:"path"`
	ID    identity `json:"id"`
	Mount string   `json:"mount,omitempty"`
	// Copy is a second directory with files, which pods were not given.
	Copy string `json:"copy,omitempty"`
	// Since is when the above last changed.
	Since time.Time `json:"since,omitzero"`
	// InStorage says that Path has been in this node's storage directory, which may have changed since.
	InStorage bool `json:"inStorage,omitempty"`
	// Used says that the volume has been seen to hold files.
	Used bool `json:"used,omitempty"`

	// Live is the PersistentVolume that was last seen bound or retained. One that is made again has another UID.
	Live types.UID `json:"live,omitempty"`
	// Retained is when the reclaim policy was last seen to turn from Delete. Retaining says that it has not turned back.
	Retained  time.Time `json:"retained,omitzero"`
	Retaining bool      `json:"retaining,omitempty"`

	// Deleted says that this node has removed the directory.
	Deleted bool `json:"deleted,omitempty"`
	// Gone is when the PersistentVolume left the cluster.
	Gone time.Time `json:"gone,omitzero"`
}

func ledgerFile(dir datadir.Dir) string { return dir.Agent("volume-dirs.json") }

// loadLedger returns a usable ledger even with an error, and takes nothing from a file that it has read in part.
func loadLedger(dir datadir.Dir) (ledger, error) {
	loaded, err := atomicfile.ReadJSON[ledger](ledgerFile(dir))
	if err == nil && loaded.Ticket != "" && loaded.Volumes != nil {
		return loaded, nil
	}
	loaded = ledger{Ticket: rand.Text(), Volumes: map[string]volumeRecord{}}
	if !errors.Is(err, fs.ErrNotExist) {
		return loaded, err
	}
	// The first release kept only the paths, and wrote them after it had made the directories.
	info, err := os.Stat(dir.Agent("volumes.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return loaded, nil
	}
	paths, readErr := atomicfile.ReadJSON[map[string]string](dir.Agent("volumes.json"))
	if err = errors.Join(err, readErr); err != nil {
		return loaded, err
	}
	for name, path := range paths {
		loaded.Volumes[name] = volumeRecord{Path: path, Since: info.ModTime(), InStorage: true}
	}
	return loaded, nil
}

// isToMake reports whether a server has written the volume for this very machine, which has not made it yet.
func (l ledger) isToMake(volume *corev1.PersistentVolume) bool {
	_, known := l.Volumes[volume.Name]
	return !known && volume.Annotations[stateAnnotation] == l.Ticket
}

// forgetOldest keeps maxGone of the volumes that are gone.
func (l ledger) forgetOldest() {
	names := slices.SortedFunc(maps.Keys(l.Volumes), func(a, b string) int {
		return l.Volumes[b].Gone.Compare(l.Volumes[a].Gone)
	})
	for _, name := range names[min(len(names), maxGone):] {
		if !l.Volumes[name].Gone.IsZero() {
			delete(l.Volumes, name)
		}
	}
}

// pathOnly reports whether the record is one of the first release.
func (r volumeRecord) pathOnly() bool { return r.Path != "" && r.ID == identity{} && !r.Deleted }

// names reports whether dir is the very directory that pods were last given.
func (r volumeRecord) names(dir directory) bool {
	if r.pathOnly() {
		return dir.path == r.Path && !dir.born.After(r.Since)
	}
	// On a file system without times of birth, a new directory may have the old one's inode.
	return dir.id == r.ID && (dir.id.Born != 0 || !r.Used)
}

// passedOver reports whether dir lay unused while pods wrote to another: under a mount point, or as a copy.
func (r volumeRecord) passedOver(dir directory) bool {
	return dir.id != r.ID && dir.changed.Before(r.Since) && (dir.path == r.Copy || r.unmounted())
}

// unmounted reports whether the disk that the volume was on is away.
func (r volumeRecord) unmounted() bool {
	if r.Mount == "" {
		return false
	}
	mounted, err := mountinfo.Mounted(r.Mount)
	return err != nil || !mounted
}

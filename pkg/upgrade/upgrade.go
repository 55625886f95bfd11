// Package upgrade guards a server's data when another version of skerry starts on it. The binary
// does this itself, because a plain swap of the file skips the installer.
package upgrade

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

// A database that was not closed has its newest commits in its log.
var databaseFiles = []string{"state.db", "state.db-wal"}

// Data is a server's data as one version sees it.
type Data struct {
	Dir datadir.Dir
	// Version starts with Kubernetes's, and differs between any two builds.
	Version string
}

// history is a stored format.
type history struct {
	// Served is the last version whose API served this data.
	Served string `json:"served"`
	// Trying is a version that has opened the data since, and has not served yet.
	Trying string `json:"trying,omitempty"`
}

func (d Data) file() string { return d.Dir.Server("version.json") }

// SnapshotDir holds the database as it was before the latest change of version.
func (d Data) SnapshotDir() string { return d.Dir.Server("db", "before-upgrade") }

func (d Data) read() (history, error) {
	h, err := atomicfile.ReadJSON[history](d.file())
	if errors.Is(err, fs.ErrNotExist) {
		return h, nil
	}
	return h, err
}

// Check refuses data that this version of Kubernetes must not open. It changes nothing.
func (d Data) Check() error {
	h, err := d.read()
	if err != nil || h.Served == "" {
		return err
	}
	return CheckStep(h.Served, d.Version)
}

// CheckStep refuses a version that must not open the data of the one that last served it.
func CheckStep(last, next string) error {
	from, fromErr := kubeversion.ParseGeneric(last)
	to, toErr := kubeversion.ParseGeneric(next)
	if err := errors.Join(fromErr, toErr); err != nil {
		return fmt.Errorf("compare with the version that last served the data: %w", err)
	}
	served, _, _ := strings.Cut(last, " ")
	switch {
	case to.Minor() < from.Minor():
		return health.New("version-too-old", "the cluster last ran on %s, and Kubernetes 1.%d cannot read its data", served, to.Minor()).
			Fix("run %s or newer", served)
	case to.Minor() > from.Minor()+1:
		return health.New("version-skipped", "the cluster last ran on %s, and Kubernetes cannot skip a minor version to 1.%d", served, to.Minor()).
			Fix("run a v1.%d release of skerry first", from.Minor()+1)
	}
	return nil
}

// Begin takes a snapshot if this version is about to touch the data for the first time, and reports
// whether it did. The database must be closed.
func (d Data) Begin() (bool, error) {
	h, err := d.read()
	switch {
	case err != nil || h.Served == "" || h.Trying == d.Version:
		return false, err
	case h.Served == d.Version:
		return false, d.Served()
	}
	// Other datastores are shared, and one server cannot take them back.
	if _, err := os.Stat(d.Dir.Server("db", databaseFiles[0])); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	// A version that never served has left nothing worth more than the snapshot before it.
	fresh := h.Trying == ""
	if fresh {
		if err := copyDatabase(d.Dir.Server("db"), d.SnapshotDir()); err != nil {
			return false, health.New("snapshot-failed", "cannot take the snapshot that an upgrade begins with: %v", err).
				Fix("make room for a copy of the database in %s", d.SnapshotDir())
		}
	}
	return fresh, atomicfile.WriteJSON(d.file(), history{Served: h.Served, Trying: d.Version})
}

// Served records that this version's API is up. From then on the snapshot is out of date.
func (d Data) Served() error { return atomicfile.WriteJSON(d.file(), history{Served: d.Version}) }

// Undo restores the snapshot if this version opened the data and never served it, so that no
// acknowledged write is lost, and reports whether it did. The database must be closed.
func (d Data) Undo() (bool, error) {
	h, err := d.read()
	if err != nil || h.Trying != d.Version {
		return false, err
	}
	if err := copyDatabase(d.SnapshotDir(), d.Dir.Server("db")); err != nil {
		return false, err
	}
	return true, atomicfile.WriteJSON(d.file(), history{Served: h.Served})
}

func copyDatabase(from, to string) error {
	if _, err := os.Stat(filepath.Join(from, databaseFiles[0])); err != nil {
		return err
	}
	// Another database's log and index must not be taken for this one's.
	for _, stale := range []string{"state.db-wal", "state.db-shm"} {
		if err := os.Remove(filepath.Join(to, stale)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range databaseFiles {
		if err := atomicfile.Copy(filepath.Join(from, name), filepath.Join(to, name), 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

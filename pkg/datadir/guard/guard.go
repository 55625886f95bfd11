// Package guard guards a server's data when another version of skerry starts on it. The binary
// does this itself, because a plain swap of the file skips the installer.
package guard

import (
	"cmp"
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

// A database that was not closed has its newest commits in its log, or what it must undo in its journal.
var databaseFiles = []string{"state.db", "state.db-wal", "state.db-journal"}

// Data is a server's data as one version sees it.
type Data struct {
	Dir datadir.Dir
	// Version starts with Kubernetes's, and differs between any two builds.
	Version string
	// Minor is the Kubernetes that it acts as. Zero stands for its own.
	Minor uint
}

// history is a stored format.
type history struct {
	// Served is the last version whose API served this data.
	Served string `json:"served"`
	// By is the newer version that did so, while it acted as Served's Kubernetes.
	By string `json:"by,omitempty"`
	// Trying is a version that has opened the data since, and has not served yet.
	Trying string `json:"trying,omitempty"`
}

func (d Data) file() string { return d.Dir.Server("version.json") }

// copyDir holds a SQLite database as it was before the latest change of version.
func (d Data) copyDir() string { return d.Dir.Server("db", "before-upgrade") }

// read takes a file that is missing or damaged for an unknown history. The next start that serves writes it anew.
func (d Data) read() history {
	h, err := atomicfile.ReadJSON[history](d.file())
	if _, versionErr := kubeversion.ParseGeneric(h.Served); err != nil || versionErr != nil {
		return history{}
	}
	return h
}

// LastServed returns the version that last served the data, or this one if that is not known.
func (d Data) LastServed() string { return cmp.Or(d.read().Served, d.Version) }

// Check refuses data that this version of Kubernetes must not open. It changes nothing.
func (d Data) Check() error {
	if served := d.read().Served; served != "" {
		return CheckStep(served, d.Version)
	}
	return nil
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

// Begin keeps a copy of a SQLite database and calls snapshot, with the version that last served the
// data, if this one is about to touch it for the first time. The datastore must be closed.
func (d Data) Begin(snapshot func(served string) error) error {
	h := d.read()
	switch {
	case h.Served == "" || h.Trying == d.Version:
		return nil
	case cmp.Or(h.By, h.Served) == d.Version:
		return d.setTrying("")
	}
	// A version that never served has left nothing worth more than the copy before it.
	if h.Trying == "" {
		if d.hasSQLite() {
			if err := copyDatabase(d.Dir.Server("db"), d.copyDir()); err != nil {
				return health.New("snapshot-failed", "cannot make the copy that an upgrade begins with: %v", err).
					Fix("make room for a copy of the database in %s", d.copyDir())
			}
		}
		if err := snapshot(h.Served); err != nil {
			return err
		}
	}
	return d.setTrying(d.Version)
}

func (d Data) setTrying(version string) error {
	h := d.read()
	h.Trying = version
	return atomicfile.WriteJSON(d.file(), h)
}

// hasSQLite tells a datastore that one server can take back from those that are shared.
func (d Data) hasSQLite() bool { return !atomicfile.Missing(d.Dir.Server("db", databaseFiles[0])) }

// Served records that this version's API is up. From then on the copy is out of date.
func (d Data) Served() error { return atomicfile.WriteJSON(d.file(), d.servedHistory()) }

// servedHistory leaves data that is served in emulation open to the older binary.
func (d Data) servedHistory() history {
	if d.Emulates() {
		return history{Served: fmt.Sprintf("v1.%d (emulated)", d.Minor), By: d.Version}
	}
	return history{Served: d.Version}
}

// Emulates reports whether this version acts as an older Kubernetes.
func (d Data) Emulates() bool { return d.Minor != 0 && d.Minor < MinorOf(d.Version) }

// ActingMinor returns the Kubernetes that this version begins as: the one that last served the data.
func (d Data) ActingMinor() uint { return MinorOf(d.LastServed()) }

// ActAs changes that.
func (d Data) ActAs(minor uint) error {
	d.Minor = minor
	return d.Served()
}

// MinorOf returns the minor of a version, or 0.
func MinorOf(version string) uint {
	if parsed, err := kubeversion.ParseGeneric(version); err == nil {
		return parsed.Minor()
	}
	return 0
}

// DropCopy removes the copy once it is out of date. It may hold Secrets that the database no longer has in clear.
func (d Data) DropCopy() error { return os.RemoveAll(d.copyDir()) }

// Undo restores the copy if this version opened the data and never served it, so that no
// acknowledged write is lost, and reports whether it did. The database must be closed.
func (d Data) Undo() (bool, error) {
	h := d.read()
	if h.Trying != d.Version || !d.hasSQLite() {
		return false, nil
	}
	if err := copyDatabase(d.copyDir(), d.Dir.Server("db")); err != nil {
		return false, err
	}
	return true, d.setTrying("")
}

// UndoOther is Undo for a version that has been tried since this one ran.
func (d Data) UndoOther() (bool, error) {
	if d.Version = d.read().Trying; d.Version == "" || atomicfile.Missing(d.copyDir()) {
		return false, nil
	}
	return d.Undo()
}

func copyDatabase(from, to string) error {
	if _, err := os.Stat(filepath.Join(from, databaseFiles[0])); err != nil {
		return err
	}
	// Another database's log, journal, index and mark must not be taken for this one's.
	for _, stale := range []string{"state.db-wal", "state.db-journal", "state.db-shm", "state.db-revision"} {
		if err := atomicfile.Remove(filepath.Join(to, stale)); err != nil {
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

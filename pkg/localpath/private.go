package localpath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"skerry/pkg/atomicfile"
)

// privateName is the directory that takes the volumes where the storage directory is not theirs alone.
const privateName = "skerry-volumes"

// isPrivate reports whether the host's other users are kept out of a directory.
func isPrivate(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode().Perm()&0o077 == 0 && ownedByRoot(info)
}

func ownedByRoot(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// privateRoot returns the directory in which volumes can be closed to the host's users without closing anything
// of theirs: root itself, unless it is in use for more.
func privateRoot(root string) string {
	info, statErr := os.Stat(root)
	entries, readErr := os.ReadDir(root)
	if statErr != nil || readErr != nil || isPrivate(root) {
		return root
	}
	if ownedByRoot(info) && info.Mode()&fs.ModeSticky == 0 && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return volumeOf(entry.Name()) == "" && entry.Name() != "lost+found"
	}) {
		return root
	}
	return filepath.Join(root, privateName)
}

// closeRoot makes a directory that privateRoot has returned, for root alone.
func closeRoot(root string) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(root), 0o755), os.MkdirAll(root, 0o700)); err != nil || isPrivate(root) {
		return err
	}
	// Another user may have put the private directory there first.
	if info, err := os.Lstat(root); err != nil || filepath.Base(root) == privateName && (!info.IsDir() || !ownedByRoot(info)) {
		return errors.Join(err, errors.New(root+" is not a directory of root's"))
	}
	return os.Chmod(root, 0o700)
}

// enclose keeps the host's users out of a volume that is there already, and returns its path. Pods that run
// keep it, since their mounts follow a rename.
func enclose(path string) (string, error) {
	if isPrivate(filepath.Dir(path)) {
		return path, nil
	}
	root := privateRoot(filepath.Dir(path))
	if err := closeRoot(root); err != nil || root == filepath.Dir(path) {
		return path, err
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		return path, errors.Join(err, errors.New("it is a link"))
	}
	moved := filepath.Join(root, filepath.Base(path))
	if err := os.Rename(path, moved); err != nil {
		return path, err
	}
	return moved, errors.Join(atomicfile.SyncDir(root), atomicfile.SyncDir(filepath.Dir(path)))
}

// checkEnclosed is for a directory that cannot be moved, since its pattern says where it is.
func checkEnclosed(path string) error {
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		if isPrivate(filepath.Dir(dir)) {
			return nil
		}
	}
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o002 == 0 {
		return nil // It was there before, with its owner's mode.
	}
	return errors.New("every directory above it is open to them")
}

// Package manifests applies the files in a server's manifests directory. It only ever reads them.
package manifests

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry/pkg/config"
)

const (
	skipSuffix  = ".skip"
	maxFileSize = 32 << 20
)

var extensions = []string{".yaml", ".yml", ".json"}

// Directory is the path of a manifests directory.
type Directory string

// identity tells a file or a directory from another that has taken its name.
type identity struct{ device, inode uint64 }

// stamp changes whenever a file's content may have.
type stamp struct {
	identity
	size              int64
	modified, changed syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{identity: identity{stat.Dev, stat.Ino}, size: stat.Size, modified: stat.Mtim, changed: stat.Ctim}
}

// listing is one look at the directory. Paths are relative to it.
type listing struct {
	files       map[string]stamp
	directories map[string]identity
	// skipped holds base names: as in k3s, x.yaml.skip covers an x.yaml in any subdirectory.
	skipped map[string]bool
}

// Skips reports whether a .skip file asks to leave the objects of this name as they are.
func (d Directory) Skips(name string) bool {
	found, _ := d.list() // The deployer reports what cannot be listed.
	return found.skipped[name+".yaml"]
}

func (d Directory) list() (listing, error) {
	found := listing{files: map[string]stamp{}, directories: map[string]identity{}, skipped: map[string]bool{}}
	err := d.walk(".", found)
	return found, err
}

// walk follows links to directories at the top alone, so that it cannot loop.
func (d Directory) walk(dir string, found listing) error {
	entries, err := os.ReadDir(d.path(dir))
	// A link that leads nowhere is a disk that is not mounted, not an empty directory.
	if _, linkErr := os.Lstat(d.path(dir)); errors.Is(linkErr, fs.ErrNotExist) {
		return nil
	}
	if info, err := os.Stat(d.path(dir)); err == nil {
		found.directories[dir] = stampOf(info).identity
	}
	for _, entry := range entries {
		name, file := entry.Name(), path.Join(dir, entry.Name())
		if strings.HasPrefix(name, ".") {
			continue
		}
		info, statErr := os.Stat(d.path(file))
		switch skipped, isSkip := strings.CutSuffix(name, skipSuffix); {
		case isSkip:
			found.skipped[skipped] = true
		case statErr == nil && info.IsDir():
			if entry.IsDir() || dir == "." {
				err = errors.Join(err, d.walk(file, found))
			}
		case !slices.Contains(extensions, strings.ToLower(path.Ext(name))):
			if dir == "." && entry.Type() == fs.ModeSymlink || entry.IsDir() {
				err = errors.Join(err, statErr)
			}
		case statErr != nil:
			found.files[file] = stamp{} // Reading it will say what is wrong.
		default:
			found.files[file] = stampOf(info)
		}
	}
	return err
}

func (d Directory) path(file string) string { return filepath.Join(string(d), file) }

// read returns a file's content, and the stamp that it had afterwards.
func (d Directory) read(file string) ([]byte, stamp, error) {
	handle, err := d.open(file)
	if err != nil {
		return nil, stamp{}, err
	}
	defer func() { _ = handle.Close() }() // It was only read.
	info, err := handle.Stat()
	if err != nil {
		return nil, stamp{}, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, stamp{}, fmt.Errorf("it is not a plain file of at most %d MiB", maxFileSize>>20)
	}
	content, readErr := io.ReadAll(io.LimitReader(handle, maxFileSize))
	info, err = handle.Stat()
	if err := errors.Join(readErr, err); err != nil {
		return nil, stamp{}, err
	}
	return content, stampOf(info), nil
}

// open does not wait for a pipe's writer.
func (d Directory) open(file string) (*os.File, error) {
	return os.OpenFile(d.path(file), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// beingWritten reports whether a program may have the file open for writing: the kernel then refuses a
// read lease. So may NFS, with no writer.
func (d Directory) beingWritten(file string) bool {
	handle, err := d.open(file)
	if err != nil {
		return false // Reading it says what is wrong.
	}
	defer func() { _ = handle.Close() }() // Nothing was written. This ends the lease.
	_, err = unix.FcntlInt(handle.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}

// disabled reports whether the disable key names the file, without its extension, or a directory above it.
func disabled(file string, names []config.Component) bool {
	bare := strings.TrimSuffix(file, path.Ext(file))
	return slices.ContainsFunc(names, func(component config.Component) bool {
		name := string(component)
		return name == bare || name == path.Base(bare) || strings.HasPrefix(file, name+"/")
	})
}

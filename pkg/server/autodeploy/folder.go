// Package autodeploy applies the files in a server's manifests folder. It only ever reads them.
package autodeploy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"skerry/pkg/config"
)

const (
	skipSuffix  = ".skip"
	maxFileSize = 32 << 20
)

var extensions = []string{".yaml", ".yml", ".json"}

// Folder is the path of a manifests folder.
type Folder string

// stamp changes whenever a file's content may have.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// listing is one look at the folder. Paths are relative to it.
type listing struct {
	files map[string]stamp
	// skipped holds base names: as in k3s, x.yaml.skip covers an x.yaml in any subfolder.
	skipped map[string]bool
}

// Skips reports whether a .skip file asks to leave the objects of this name as they are.
func (f Folder) Skips(name string) bool {
	found, _ := f.list()
	return found.skipped[name+".yaml"]
}

func (f Folder) list() (listing, error) {
	found := listing{files: map[string]stamp{}, skipped: map[string]bool{}}
	err := f.walk(".", found)
	maps.DeleteFunc(found.files, func(file string, _ stamp) bool { return found.skipped[path.Base(file)] })
	return found, err
}

// walk follows links to folders at the top alone, so that it cannot loop.
func (f Folder) walk(dir string, found listing) error {
	entries, err := os.ReadDir(f.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		name, file := entry.Name(), path.Join(dir, entry.Name())
		if strings.HasPrefix(name, ".") {
			continue
		}
		info, statErr := os.Stat(f.path(file))
		switch skipped, isSkip := strings.CutSuffix(name, skipSuffix); {
		case isSkip:
			found.skipped[skipped] = true
		case statErr == nil && info.IsDir():
			if entry.IsDir() || dir == "." {
				err = errors.Join(err, f.walk(file, found))
			}
		case !slices.Contains(extensions, strings.ToLower(path.Ext(name))):
		case statErr != nil:
			found.files[file] = stamp{} // Reading it will say what is wrong.
		default:
			stat := info.Sys().(*syscall.Stat_t)
			found.files[file] = stamp{inode: stat.Ino, size: stat.Size, changed: stat.Ctim}
		}
	}
	return err
}

func (f Folder) path(file string) string { return filepath.Join(string(f), file) }

func (f Folder) read(file string) ([]byte, error) {
	// Opening a pipe would wait for a writer.
	handle, err := os.OpenFile(f.path(file), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = handle.Close() }()
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("it is not a plain file of at most %d MiB", maxFileSize>>20)
	}
	return io.ReadAll(io.LimitReader(handle, maxFileSize))
}

// disabled reports whether the disable key names the file, without its extension, or a folder above it.
func disabled(file string, names []config.Component) bool {
	bare := strings.TrimSuffix(file, path.Ext(file))
	return slices.ContainsFunc(names, func(component config.Component) bool {
		name := string(component)
		return name == bare || name == path.Base(bare) || strings.HasPrefix(file, name+"/")
	})
}

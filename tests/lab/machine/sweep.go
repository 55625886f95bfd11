package machine

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Site is all that a lab keeps outside its processes. Namespaces and mounts end with those.
type Site struct {
	// Dir holds one disk for each machine.
	Dir     string
	Cgroups Cgroups
	// Logs is where the logs go if the lab's owner dies.
	Logs string
}

// Sweep waits until owner ends, however it ends, and then removes the site. An owner that ends in
// good order writes something first.
func Sweep(site Site, owner io.Reader) error {
	farewell, err := io.ReadAll(owner)
	errs := []error{err, site.Cgroups.Remove()}
	if len(farewell) == 0 {
		errs = append(errs, site.CopyLogs(site.Logs))
	}
	return errors.Join(append(errs, retry(func() error { return os.RemoveAll(site.Dir) }))...)
}

// CopyLogs copies every machine's logs, its pods' too, into a directory of its name under target.
func (s Site) CopyLogs(target string) error {
	disks, err := os.ReadDir(s.Dir)
	errs := []error{err}
	for _, disk := range disks {
		for _, dir := range []string{"var/log", "var/lib/skerry/logs"} {
			source := filepath.Join(s.Dir, disk.Name(), dir)
			errs = append(errs, filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.Type().IsRegular() {
					return nil // Not every machine has both directories.
				}
				return copyFile(path, filepath.Join(target, disk.Name(), strings.TrimPrefix(path, source)))
			}))
		}
	}
	return errors.Join(errs...)
}

func copyFile(source, target string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o644)
}

func retry(f func() error) error {
	deadline := time.Now().Add(time.Minute)
	for {
		if err := f(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
)

// format is the version of the data directory's layout and of every file in it.
const format = 1

// InUse is the code of the problem that another skerry holds the directory.
const InUse health.Code = "data-dir-in-use"

// Claim is the sole right to use a data directory.
type Claim struct {
	dir  Dir
	lock *os.File // nil while the directory does not exist
}

// Inspect locks dir if it exists and checks its format. It changes nothing.
func Inspect(dir Dir) (*Claim, error) {
	claim := &Claim{dir: dir}
	if err := claim.take(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return claim, nil
}

// Create makes what is missing of the directory. Call it once nothing can refuse the start.
func (c *Claim) Create() error {
	if err := os.MkdirAll(string(c.dir), 0o755); err != nil {
		return c.unusable(err)
	}
	if c.lock == nil {
		if err := c.take(); err != nil {
			return err
		}
	}
	if err := atomicfile.Write(c.dir.Format(), fmt.Appendln(nil, format), 0o644); err != nil {
		return c.unusable(err)
	}
	if err := os.MkdirAll(c.dir.Logs(), 0o700); err != nil {
		return c.unusable(err)
	}
	return nil
}

// Release gives the directory up. The kernel does the same when the process ends.
func (c *Claim) Release() {
	if c.lock != nil {
		_ = c.lock.Close()
		c.lock = nil
	}
}

// take locks the directory itself, so that no file has to be made first.
func (c *Claim) take() error {
	lock, err := os.OpenFile(string(c.dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err != nil {
		return c.unusable(err)
	}
	c.lock = lock
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = health.New(InUse, "another skerry is using the data directory %s", c.dir).
			Fix("stop it first, or give this one its own with --data-dir")
	} else if err == nil {
		err = c.checkFormat()
	}
	if err != nil {
		c.Release()
	}
	return err
}

func (c *Claim) checkFormat() error {
	content, err := os.ReadFile(c.dir.Format())
	if errors.Is(err, fs.ErrNotExist) {
		return c.checkUnused()
	} else if err != nil {
		return c.unusable(err)
	}
	found, err := strconv.Atoi(strings.TrimSpace(string(content)))
	if err != nil || found < 1 {
		return health.New("data-dir-format", "%s does not hold a format version", c.dir.Format()).
			Fix("restore it from a backup, or choose another --data-dir")
	}
	if found > format {
		return health.New("data-dir-format", "%s has format %d, and this skerry reads up to %d", c.dir, found, format).
			Fix("run the newer skerry that wrote it")
	}
	return nil
}

// checkUnused refuses another distribution's directory, whose database has the same name.
func (c *Claim) checkUnused() error {
	if _, err := os.Stat(c.dir.Server("db")); err != nil {
		return nil
	}
	return health.New("data-dir-format", "%s holds a cluster but no format file, so skerry did not write it", c.dir).
		Fix("choose another --data-dir")
}

func (c *Claim) unusable(err error) error {
	return health.New("data-dir-unusable", "cannot use the data directory: %v", err).
		Fix("make %s a writable directory, or choose another with --data-dir", c.dir)
}

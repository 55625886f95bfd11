package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/upstream/storage"
	"skerry/pkg/version"
)

// OnDemand is the first part of the name of a snapshot that was asked for.
const OnDemand = "on-demand"

// A snapshot is named NAME-SERVER-UNIXTIME.snapshot. Other files are never touched.
var fileName = regexp.MustCompile(`^([\w.-]+)-(\d{1,12})\.snapshot$`)

// Info describes a snapshot in one place. Its JSON form is the output of `snapshot list`.
type Info struct {
	Name     string    `json:"name"`
	Location string    `json:"location"`
	Size     int64     `json:"size"`
	Created  time.Time `json:"created"`

	series string
}

func describe(name, location string, size int64) (Info, bool) {
	parts := fileName.FindStringSubmatch(name)
	if parts == nil {
		return Info{}, false
	}
	seconds, _ := strconv.ParseInt(parts[2], 10, 64)
	return Info{Name: name, Location: location, Size: size, Created: time.Unix(seconds, 0).UTC(), series: parts[1]}, true
}

// shelf is a place for snapshots.
type shelf interface {
	list(ctx context.Context) ([]Info, error)
	remove(ctx context.Context, name string) error
	retention() int
}

// Archive is the snapshots of one server, in its folder and its bucket.
type Archive struct {
	Dir      datadir.Dir
	Server   string
	Settings config.Snapshots
}

func (a Archive) folder() folder {
	return folder{path: cmp.Or(a.Settings.Dir, a.Dir.Server("db", "snapshots")), keep: a.Settings.Retention}
}

func (a Archive) shelves() []shelf {
	if a.Settings.S3.Enabled {
		return []shelf{a.folder(), bucket{a.Settings.S3}}
	}
	return []shelf{a.folder()}
}

// saving keeps two snapshots of this process from choosing one name.
var saving sync.Mutex

// Save takes a snapshot of a running datastore, and returns the copies that it made, even if it
// could not make all.
func (a Archive) Save(ctx context.Context, store storage.Store, name string) ([]Info, error) {
	saved, err := a.saveLocally(ctx, store, name+"-"+a.Server)
	if err != nil {
		return nil, health.New("snapshot-failed", "cannot save a snapshot in %s: %v", a.folder().path, err).
			Fix("check that the datastore answers, and that the disk has room")
	}
	if !a.Settings.S3.Enabled {
		return []Info{saved}, nil
	}
	uploaded, err := bucket{a.Settings.S3}.upload(ctx, saved)
	if err != nil {
		return []Info{saved}, err
	}
	return []Info{saved, uploaded}, nil
}

func (a Archive) saveLocally(ctx context.Context, store storage.Store, series string) (Info, error) {
	saving.Lock()
	defer saving.Unlock()
	earlier, err := a.folder().list(ctx)
	if err != nil {
		return Info{}, err
	}
	// Always the newest by name: with a clock that is behind, it would be the first to be pruned.
	stamp := time.Now().Unix()
	for _, info := range earlier {
		if info.series == series {
			stamp = max(stamp, info.Created.Unix()+1)
		}
	}
	return a.folder().create(ctx, fmt.Sprintf("%s-%d.snapshot", series, stamp), store,
		header{Version: version.Build(), Server: a.Server, Taken: time.Now().UTC()})
}

// List returns the snapshots of every server, oldest first, and as many as it can despite an error.
func (a Archive) List(ctx context.Context) (all []Info, err error) {
	for _, place := range a.shelves() {
		found, listErr := place.list(ctx)
		all, err = append(all, found...), errors.Join(err, listErr)
	}
	slices.SortStableFunc(all, oldestFirst)
	return all, err
}

func oldestFirst(a, b Info) int { return a.Created.Compare(b.Created) }

// Prune removes this server's snapshots of one name beyond the retention, and returns them.
func (a Archive) Prune(ctx context.Context, name string) ([]Info, error) {
	return a.removeWhere(ctx, func(place shelf, all []Info) []Info {
		all = slices.DeleteFunc(all, func(info Info) bool { return info.series != name+"-"+a.Server })
		slices.SortFunc(all, oldestFirst)
		return all[:max(0, len(all)-place.retention())]
	})
}

// Delete removes a snapshot wherever it is, and returns its copies.
func (a Archive) Delete(ctx context.Context, name string) ([]Info, error) {
	removed, err := a.removeWhere(ctx, func(_ shelf, all []Info) []Info {
		return slices.DeleteFunc(all, func(info Info) bool { return info.Name != name })
	})
	if err == nil && len(removed) == 0 {
		err = notFound(name)
	}
	return removed, err
}

func (a Archive) removeWhere(ctx context.Context, choose func(shelf, []Info) []Info) (removed []Info, err error) {
	for _, place := range a.shelves() {
		all, listErr := place.list(ctx)
		if err = errors.Join(err, listErr); listErr != nil {
			continue
		}
		for _, info := range choose(place, all) {
			if removeErr := place.remove(ctx, info.Name); removeErr == nil {
				removed = append(removed, info)
			} else if !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
		}
	}
	return removed, err
}

func notFound(name string) error {
	return health.New("snapshot-missing", "there is no snapshot %.300q", name).Fix("`skerry snapshot list` shows those that there are")
}

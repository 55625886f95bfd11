package manifests

import (
	"bytes"
	"errors"
	"maps"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"skerry/pkg/health"
	"skerry/pkg/prune"
	"skerry/pkg/reconcile"
)

const (
	// pruneDelay lets a slow save finish, and an object arrive in the file to which it is moving.
	pruneDelay = 10 * time.Second
	// replaceTime is how long an editor may take to put a new file in the place of the old.
	replaceTime = 10 * time.Second
)

var (
	errBlank = errors.New("it is empty or has only comments, as after a save that failed; " +
		"to prune all its objects, write {apiVersion: v1, kind: List, items: []} in it")
	errCut = errors.New("it seems to be cut short, as by a full disk; " +
		"if it is whole, end it with a comment and a newline")
)

// file is what this process has seen of one file. It is kept nowhere else, so that no restart, restore
// or change of leader can pass for an edit.
type file struct {
	name string
	// parent is the directory that held it, and device the disk, when it could last be reached.
	parent identity
	device uint64
	stamp  stamp
	// stampedAt is when the present stamp was first seen.
	stampedAt, lastSeen time.Time
	missing             bool
	skipped             bool
	// disabled marks the stand-in for a file that the disable key names, which may be gone.
	disabled bool

	// read says whether the fields below are about the present stamp.
	read     bool
	modified time.Time
	// good is the last version that was understood, and err what is wrong with the present one.
	good *version
	err  error
	// broken is the text that was not understood, and unreadable says that there is not even that.
	broken     []byte
	unreadable bool

	// dropped holds the fields of this version that the API does not know.
	dropped map[string]bool

	// edited says that the file was saved while this process watched.
	edited bool
	// earlier holds the objects of the versions before those edits. No others are pruned.
	earlier declared

	applied bool
	// failing and retry follow the failures of the step that is due.
	failing health.Grace
	retry   wait.Backoff
	// applyAt and pruneAt are when each step is next due. A zero pruneAt means that nothing is left to prune.
	applyAt, pruneAt time.Time
	problem, kept    *health.Problem

	// yields maps the objects that a later file declares differently to that file's name. clash reports them.
	yields map[prune.Ref]string
	clash  *health.Problem
}

// displacedBy reports whether a mount has brought or uncovered another file, which is no edit of this one.
func (f *file) displacedBy(found stamp, parent identity) bool {
	reached, older := found != stamp{}, time.Unix(found.modified.Unix()).Before(f.modified)
	return reached && (found.device != f.device || parent != f.parent && older)
}

// look notes a file's stamp, and reads the file once two looks agree and its writer has had time to finish.
func (f *file) look(dir Directory, now time.Time, found stamp) {
	f.lastSeen, f.missing = now, false
	if found != f.stamp {
		f.stamp, f.stampedAt, f.read = found, now, false
		return
	}
	if f.read && !f.unreadable || now.Sub(f.stampedAt) < replaceTime && dir.beingWritten(f.name) {
		return
	}
	content, after, err := dir.read(f.name)
	if err == nil && after != found {
		f.stamp, f.stampedAt, f.read = after, now, false
		return
	}
	if !f.read || err == nil {
		f.applied, f.failing, f.applyAt, f.pruneAt = false, health.Grace{}, now, now
	}
	f.read, f.unreadable, f.err = true, err != nil, err
	if err == nil {
		f.take(content, now)
	}
}

func (f *file) take(content []byte, now time.Time) {
	modified := time.Unix(f.stamp.modified.Unix())
	changed := f.good != nil && !bytes.Equal(f.good.content, content)
	f.edited = f.edited || changed || !f.modified.IsZero() && !f.modified.Equal(modified)
	f.modified, f.broken, f.dropped = modified, nil, map[string]bool{}
	v, err := newVersion(content)
	switch {
	case err != nil || f.good == nil:
	case v.blank && len(f.good.objects) > 0:
		err = errBlank
	case v.cutFrom(f.good):
		err = errCut
	default:
		if f.earlier == nil {
			f.earlier = declared{}
		}
		maps.Copy(f.earlier, f.good.objects)
		f.pruneAt = now.Add(pruneDelay)
	}
	if f.err = err; err == nil {
		f.good = v
		return
	}
	// Names are ASCII, so this finds them in UTF-16 too.
	f.broken = bytes.ReplaceAll(content, []byte{0}, nil)
}

// declares reports whether a file that was understood has the object.
func (f *file) declares(live prune.Ref) bool {
	return f.err == nil && f.good != nil && f.good.objects.has(live)
}

// mayDeclare reports whether a file that was not understood could have the object.
func (f *file) mayDeclare(live prune.Ref) bool {
	return f.err != nil && (f.unreadable || f.good != nil && f.good.objects.has(live) ||
		regexp.MustCompile(`(^|[^\w.-])`+regexp.QuoteMeta(live.Name)+`($|[^\w.-])`).Match(f.broken))
}

// failedAgain notes a failure of the step that is due, and reports whether it is not the first in a row.
func (f *file) failedAgain(now time.Time) bool {
	if !f.failing.Troubled() {
		f.failing.Period, f.retry = pollInterval/2, reconcile.Backoff(pollInterval/2, lastRetry)
	}
	return f.failing.Over(now, true)
}

package child

import (
	"bytes"
	"regexp"
	"strings"
)

// lastLineLimit is how much of a long line's start, and of its end, is kept.
const lastLineLimit = 250

// traceLine matches what Go prints below the reason for a crash: goroutines, frames and registers.
var traceLine = regexp.MustCompile(
	`^(\s|$|goroutine \d|created by |runtime stack:|\[signal |\[originating |\.\.\.|-----|PC=0x|\w+ +0x\w+$|[^\s:]+\(.*\)$)`)

// lastLine remembers the last line written to it that is no part of a stack trace, which is where
// a process says why it exits.
type lastLine struct {
	partial []byte
	// cut says that partial has lost its middle.
	cut  bool
	last string
}

func (l *lastLine) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		text, ended := bytes.CutSuffix(line, []byte("\n"))
		l.partial = append(l.partial, text...)
		if size := len(l.partial); size > 2*lastLineLimit {
			l.partial, l.cut = append(l.partial[:lastLineLimit], l.partial[size-lastLineLimit:]...), true
		}
		if ended {
			l.last, l.partial, l.cut = l.String(), l.partial[:0], false
		}
	}
	return len(p), nil
}

func (l *lastLine) String() string {
	switch {
	case traceLine.Match(l.partial):
		return l.last
	case l.cut:
		return strings.ToValidUTF8(string(l.partial[:lastLineLimit])+" ... "+string(l.partial[lastLineLimit:]), "")
	}
	return strings.TrimSpace(string(l.partial))
}

// Package logging keeps skerry's own few lines readable, and upstream's many out of their way.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// New returns a logger that writes plain lines with no time stamp, which the init system adds.
func New(out io.Writer, debug bool) *slog.Logger {
	return slog.New(plain{out: out, mu: &sync.Mutex{}, debug: debug})
}

type plain struct {
	out   io.Writer
	mu    *sync.Mutex
	debug bool
	attrs []slog.Attr
}

func (h plain) Enabled(_ context.Context, level slog.Level) bool {
	return h.debug || level >= slog.LevelInfo
}

func (h plain) Handle(_ context.Context, record slog.Record) error {
	var line strings.Builder
	switch {
	case record.Level >= slog.LevelError:
		line.WriteString("error: ")
	case record.Level >= slog.LevelWarn:
		line.WriteString("warning: ")
	case record.Level < slog.LevelInfo:
		line.WriteString("debug: ")
	}
	line.WriteString(record.Message)
	for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), record.Attrs) {
		fmt.Fprintf(&line, " [%s: %s]", attr.Key, attr.Value.Resolve())
	}
	line.WriteByte('\n')
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := io.WriteString(h.out, line.String())
	return err
}

func (h plain) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h plain) WithGroup(string) slog.Handler { return h }

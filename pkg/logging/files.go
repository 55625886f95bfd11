package logging

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	"gopkg.in/natefinch/lumberjack.v2"
	"k8s.io/klog/v2"
)

const (
	rotateAtMiB = 20
	keptFiles   = 2
)

// Files is the directory that holds upstream's logs, one file a process.
type Files struct {
	Dir string
	// Echo, if not nil, gets a copy of everything.
	Echo io.Writer
}

// Path returns the file of the named process.
func (f Files) Path(name string) string { return filepath.Join(f.Dir, name+".log") }

// Open returns a writer to the named process's file.
func (f Files) Open(name string) io.WriteCloser {
	return bestEffort{file: Rotated(f.Path(name)), echo: f.Echo}
}

// CaptureLibraries sends what this process's libraries log to the named file.
func (f Files) CaptureLibraries(name string) {
	out := f.Open(name)
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(out, nil)))
	logrus.SetOutput(out)
}

// QuietLibraries is for a command that keeps no log: kine would print its progress among the answer, and
// gRPC each failed dial.
func QuietLibraries() {
	logrus.SetLevel(logrus.WarnLevel)
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
}

// Rotated returns a writer to path that keeps its size bounded. The first write creates the file.
func Rotated(path string) io.WriteCloser {
	return &lumberjack.Logger{Filename: path, MaxSize: rotateAtMiB, MaxBackups: keptFiles}
}

// bestEffort never fails: a full disk must not close the pipe that a child writes to.
type bestEffort struct {
	file io.WriteCloser
	echo io.Writer
}

func (w bestEffort) Write(p []byte) (int, error) {
	_, _ = w.file.Write(p) // A log has nowhere to report its own failure.
	if w.echo != nil {
		_, _ = w.echo.Write(p) // The file has it too.
	}
	return len(p), nil
}

func (w bestEffort) Close() error { return w.file.Close() }

// Stamped puts the time before each write, for a file, where no init system does.
func Stamped(out io.Writer) io.Writer { return stamped{out} }

type stamped struct{ out io.Writer }

func (s stamped) Write(p []byte) (int, error) {
	_, err := fmt.Fprintf(s.out, "%s %s", time.Now().Format(time.RFC3339), p)
	return len(p), err
}

// Tail returns at most the last size bytes of a log.
func Tail(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It is only read.
	_, _ = file.Seek(-size, io.SeekEnd) // A shorter file is read from its start.
	return io.ReadAll(io.LimitReader(file, size))
}

package socket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"skerry/tests/lab/bounded"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scripted is a listener whose Accept gives these errors in turn.
type scripted struct {
	net.Listener
	errs []error
}

func (s *scripted) Accept() (conn net.Conn, err error) {
	err, s.errs = s.errs[0], s.errs[1:]
	return nil, err
}

func TestServeOutlastsErrorsAndSlowHandlersUntilItsListenerCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handled, began := make(chan bool, 10), time.Now()
		listener := &scripted{errs: []error{syscall.EMFILE, nil, io.EOF, nil, &net.OpError{Err: net.ErrClosed}}}
		Serve(listener, func(net.Conn) { handled <- true; <-t.Context().Done() })
		if synctest.Wait(); len(handled) != 2 || time.Since(began) == 0 || time.Since(began) > time.Second {
			t.Errorf("it handled %d connections, and paused for %v", len(handled), time.Since(began))
		}
	})
}

func TestAPrivateSocketIsItsOwnersAloneAndReplacesAnOldOne(t *testing.T) {
	t.Chdir(t.TempDir())
	const path = "run/s"
	old, err := ListenPrivate(path)
	must(t, err)
	old.(*net.UnixListener).SetUnlinkOnClose(false)
	must(t, old.Close())
	listener, err := ListenPrivate(path)
	must(t, err)
	defer func() { _ = listener.Close() }()
	for name, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		info, err := os.Stat(name)
		if must(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
	}
	conn, err := net.Dial("unix", path)
	must(t, err)
	must(t, errors.Join(bounded.Accept(t, listener).Close(), conn.Close()))
}

func TestOnlyAPortInUseIsWaitedForAndNotForLong(t *testing.T) {
	for _, c := range []struct {
		err, want          error
		lasts, least, most time.Duration
	}{
		{syscall.EADDRINUSE, nil, time.Second, time.Second, 1100 * time.Millisecond},
		{syscall.EADDRINUSE, syscall.EADDRINUSE, time.Hour, 2 * time.Second, 10 * time.Second},
		{syscall.EACCES, syscall.EACCES, time.Hour, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			listens, err := AwaitPort(func() (bool, error) {
				if time.Since(began) < c.lasts {
					return false, fmt.Errorf("bind: %w", c.err)
				}
				return true, nil
			})
			took := time.Since(began)
			if !errors.Is(err, c.want) || listens != (err == nil) || took < c.least || took > c.most {
				t.Errorf("%v for %v gave %v after %v", c.err, c.lasts, err, took)
			}
		})
	}
}

func pair(t *testing.T) (near, far *net.UnixConn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	open := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "pair")
		conn, err := net.FileConn(file)
		must(t, errors.Join(err, file.Close()))
		t.Cleanup(func() { _ = conn.Close() })
		return bounded.Conn(conn).(*net.UnixConn)
	}
	return open(fds[0]), open(fds[1])
}

func TestAnAnswerCrossesASpliceAfterTheQuestionHasEnded(t *testing.T) {
	client, a := pair(t)
	b, server := pair(t)
	ended := make(chan struct{})
	go func() { defer close(ended); Splice(t.Context(), a, b) }()
	for _, way := range [][2]*net.UnixConn{{client, server}, {server, client}} {
		_, err := way[0].Write([]byte("last words"))
		must(t, errors.Join(err, way[0].CloseWrite()))
		if got, err := io.ReadAll(way[1]); err != nil || string(got) != "last words" {
			t.Fatalf("read %q, %v", got, err)
		}
	}
	bounded.Receive(t, "the splice's end", ended)
	if !errors.Is(a.Close(), net.ErrClosed) || !errors.Is(b.Close(), net.ErrClosed) {
		t.Error("it left a connection open")
	}
}

func TestASpliceEndsWithItsContextOrAnEndThatCannotHalfClose(t *testing.T) {
	for _, byContext := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			client, a := net.Pipe()
			b, server := net.Pipe()
			go Splice(ctx, a, b)
			if byContext {
				cancel()
			} else {
				must(t, client.Close())
			}
			_, err := io.ReadAll(bounded.Conn(server))
			must(t, err)
		})
	}
}

func TestBatchingKeepsTheBytesInOrder(t *testing.T) {
	near, far := pair(t)
	want := make([]byte, 2<<20)
	for i := range want {
		want[i] = byte(i % 251)
	}
	sender, sent := Batching(near).(*BatchingConn), make(chan error, 1)
	go func() {
		var errs error
		write := func(p []byte) error { _, err := sender.Write(p); return err }
		for part := range slices.Chunk(want, 64<<10) {
			batch := func() error { return errors.Join(write(part[:12]), write(part[12:60<<10])) }
			errs = errors.Join(errs, sender.Together(batch), write(part[60<<10:]))
		}
		sent <- errors.Join(errs, near.CloseWrite())
	}()
	var got bytes.Buffer
	_, err := io.CopyBuffer(struct{ io.Writer }{&got}, Batching(far), make([]byte, recordSize))
	must(t, errors.Join(err, bounded.Receive(t, "the sender", sent)))
	if !bytes.Equal(got.Bytes(), want) {
		t.Errorf("the %d bytes that arrived are not the %d sent", got.Len(), len(want))
	}
}

func TestABatchIsOneWriteAndItsFailureIsTheNextWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		sender := Batching(bounded.Conn(near)).(*BatchingConn)
		twice := func() error {
			_, first := sender.Write([]byte("ab"))
			_, second := sender.Write([]byte("cd"))
			return errors.Join(first, second)
		}
		must(t, sender.Together(twice))
		if n, err := bounded.Conn(far).Read(make([]byte, 10)); n != 4 {
			t.Fatalf("one read gave %d bytes, %v", n, err)
		}
		must(t, errors.Join(far.Close(), sender.Together(twice)))
		if err := sender.Together(twice); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("after a lost batch it gave %v", err)
		}
	})
}

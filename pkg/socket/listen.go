package socket

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"skerry/pkg/atomicfile"
)

const (
	// acceptPause follows an error in accepting, which is most likely a lack of descriptors.
	acceptPause = 100 * time.Millisecond
	// A process that was just killed holds its ports while the kernel ends it.
	releaseTimeout, releasePoll = 3 * time.Second, 50 * time.Millisecond
)

// Serve calls handle for each connection, on a goroutine of its own, until listener is closed. No other error ends it.
func Serve(listener net.Listener, handle func(net.Conn)) {
	for {
		switch conn, err := listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			go handle(conn)
		}
	}
}

// ListenPrivate listens at path, where only root can connect. It replaces the socket of an earlier run.
func ListenPrivate(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := atomicfile.Remove(path); err != nil {
		return nil, fmt.Errorf("remove the old socket: %w", err)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// AwaitPort calls listen again for as long as its port may be held by a process that is ending.
func AwaitPort[L any](listen func() (L, error)) (L, error) {
	for deadline := time.Now().Add(releaseTimeout); ; time.Sleep(releasePoll) {
		if listener, err := listen(); !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(deadline) {
			return listener, err
		}
	}
}

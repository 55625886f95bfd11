package tunnel

import (
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	drainTimeout = 2 * time.Second
	// A stream's buffer starts small, as most are idle, and grows while the source keeps it full.
	minBuffer = 4 << 10
	maxBuffer = 256 << 10
)

// stream gives a yamux stream the two ways to close that a TCP connection has.
type stream struct {
	*yamux.Stream
}

func (s stream) CloseWrite() error { return s.Stream.Close() }

// Close discards what is still on its way. The other end could otherwise wait for room in the
// window, and never get to close its half.
func (s stream) Close() error {
	_ = s.SetReadDeadline(time.Now().Add(drainTimeout))
	go func() { _, _ = io.Copy(io.Discard, s.Stream) }()
	return s.Stream.Close()
}

// ReadFrom sends bulk data in large frames: each frame costs a hand-over and a write for its header.
func (s stream) ReadFrom(source io.Reader) (total int64, err error) {
	buffer := make([]byte, minBuffer)
	for {
		n, readErr := source.Read(buffer)
		if _, err := s.Write(buffer[:n]); err != nil {
			return total, err
		}
		total += int64(n)
		if readErr == io.EOF {
			return total, nil
		} else if readErr != nil {
			return total, readErr
		}
		if n == len(buffer) && n < maxBuffer {
			buffer = make([]byte, 4*n)
		}
	}
}

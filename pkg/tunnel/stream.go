package tunnel

import (
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

const drainTimeout = 2 * time.Second

// stream gives a yamux stream the two ways to close that a TCP connection has.
type stream struct {
	*yamux.Stream
}

func (s stream) CloseWrite() error { return s.Stream.Close() }

// Close discards what is still on its way. The other end could otherwise wait for room in the
// window, and never get to close its half.
func (s stream) Close() error {
	_ = s.SetReadDeadline(time.Now().Add(drainTimeout))  // yamux never refuses one.
	go func() { _, _ = io.Copy(io.Discard, s.Stream) }() // Any end will do.
	return s.Stream.Close()
}

// ReadFrom starts with a small buffer, as most streams are idle, and sends bulk data in large frames.
func (s stream) ReadFrom(source io.Reader) (total int64, err error) {
	var buffer []byte
	for size := (frameSize{bytes: minFrame}); ; {
		if len(buffer) != size.bytes {
			buffer = make([]byte, size.bytes)
		}
		n, readErr := source.Read(buffer)
		started := time.Now()
		if _, err := s.Write(buffer[:n]); err != nil {
			return total, err
		}
		size.observe(n, time.Since(started))
		total += int64(n)
		if readErr == io.EOF {
			return total, nil
		} else if readErr != nil {
			return total, readErr
		}
	}
}

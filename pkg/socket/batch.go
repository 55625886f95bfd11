package socket

import (
	"bytes"
	"cmp"
	"net"
	"sync"
)

// TLS makes a system call for each record of this size, which is half the cost of a bulk transfer.
const recordSize = 16 << 10

// More than this no longer stays in the processor's cache.
const readAhead = 8 * recordSize

// Buffers are borrowed only while data flows, so an idle connection holds none.
var batches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Batching wraps the connection beneath TLS, so that a large frame is sent with one
// system call and received with few.
func Batching(conn net.Conn) net.Conn { return &BatchingConn{Conn: conn} }

// BatchingListener applies Batching to each connection.
type BatchingListener struct {
	net.Listener
}

// Accept returns the next connection.
func (l BatchingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Batching(conn), nil
}

// BatchingConn is what Batching returns.
type BatchingConn struct {
	net.Conn

	// ahead was read but not asked for yet. backlog is whether the last read left more waiting.
	ahead   *bytes.Buffer
	backlog bool

	mu   sync.Mutex
	held *bytes.Buffer

	// sending is locked for as long as something is being written, and guards failure.
	sending sync.Mutex
	failure error
}

func (b *BatchingConn) Read(p []byte) (int, error) {
	if b.ahead == nil && !b.backlog {
		n, err := b.Conn.Read(p)
		b.backlog = n == len(p) && n >= recordSize/2
		return n, err
	}
	if b.ahead == nil {
		b.ahead = batches.Get().(*bytes.Buffer)
		b.ahead.Grow(readAhead)
		room := b.ahead.AvailableBuffer()[:readAhead]
		n, err := b.Conn.Read(room)
		b.ahead.Write(room[:n])
		if b.backlog = n > recordSize; n == 0 {
			b.ahead = release(b.ahead)
			return 0, err
		}
	}
	n, _ := b.ahead.Read(p) // The buffer is not empty.
	if b.ahead.Len() == 0 {
		b.ahead = release(b.ahead)
	}
	return n, nil
}

func (b *BatchingConn) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held != nil {
		return b.held.Write(p)
	}
	b.sending.Lock()
	defer b.sending.Unlock()
	if b.failure != nil {
		return 0, b.failure
	}
	return b.Conn.Write(p)
}

// Together sends all that write writes at once, and in the background, so that the next frame is
// encrypted meanwhile. A failure to send is the next write's error.
func (b *BatchingConn) Together(write func() error) error {
	b.mu.Lock()
	b.held = batches.Get().(*bytes.Buffer)
	b.mu.Unlock()
	err := write()
	b.mu.Lock()
	defer b.mu.Unlock()
	batch := b.held
	b.held = nil
	b.sending.Lock()
	if err = cmp.Or(b.failure, err); err != nil {
		b.sending.Unlock()
		return err
	}
	go func() {
		defer b.sending.Unlock()
		_, b.failure = batch.WriteTo(b.Conn)
		release(batch)
	}()
	return nil
}

func release(buffer *bytes.Buffer) *bytes.Buffer {
	buffer.Reset()
	batches.Put(buffer)
	return nil
}

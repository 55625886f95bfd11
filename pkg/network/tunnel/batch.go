package tunnel

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"sync"
)

// TLS makes a system call for each record of this size, which is half the cost of a bulk transfer.
const recordSize = 16 << 10

// Buffers are borrowed only while data flows, so an idle tunnel holds none.
var batches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Batching wraps the connection beneath a tunnel's TLS, so that a large frame is sent with one
// system call and received with few.
func Batching(conn net.Conn) net.Conn { return &batching{Conn: conn} }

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

type batching struct {
	net.Conn

	// ahead was read but not asked for yet. backlog is whether the last read left more waiting.
	ahead   *bytes.Buffer
	backlog bool

	mu   sync.Mutex
	held *bytes.Buffer
}

func (b *batching) Read(p []byte) (int, error) {
	if b.ahead == nil && !b.backlog {
		n, err := b.Conn.Read(p)
		b.backlog = n == len(p) && n >= recordSize/2
		return n, err
	}
	if b.ahead == nil {
		b.ahead = batches.Get().(*bytes.Buffer)
		b.ahead.Grow(maxBuffer)
		room := b.ahead.AvailableBuffer()[:maxBuffer]
		n, err := b.Conn.Read(room)
		b.ahead.Write(room[:n])
		if b.backlog = n > recordSize; n == 0 {
			b.ahead = release(b.ahead)
			return 0, err
		}
	}
	n, _ := b.ahead.Read(p)
	if b.ahead.Len() == 0 {
		b.ahead = release(b.ahead)
	}
	return n, nil
}

func (b *batching) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held != nil {
		return b.held.Write(p)
	}
	return b.Conn.Write(p)
}

// together sends all that write writes at once.
func (b *batching) together(write func() (int, error)) (int, error) {
	b.mu.Lock()
	b.held = batches.Get().(*bytes.Buffer)
	b.mu.Unlock()
	n, err := write()
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		_, err = b.held.WriteTo(b.Conn)
	}
	b.held = release(b.held)
	return n, err
}

func release(buffer *bytes.Buffer) *bytes.Buffer {
	buffer.Reset()
	batches.Put(buffer)
	return nil
}

// carrier is what a session runs on. in reads from the connection, and may hold some of it already.
type carrier struct {
	net.Conn
	in io.Reader
}

func (c carrier) Read(p []byte) (int, error) { return c.in.Read(p) }

func (c carrier) Write(p []byte) (int, error) {
	if secure, ok := c.Conn.(*tls.Conn); ok && len(p) > recordSize {
		if beneath, ok := secure.NetConn().(*batching); ok {
			return beneath.together(func() (int, error) { return secure.Write(p) })
		}
	}
	return c.Conn.Write(p)
}

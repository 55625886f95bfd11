package tunnel

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"

	"skerry/pkg/socket"
)

// frameConn is what a session runs on. in reads from the connection, and may hold some of it already.
type frameConn struct {
	net.Conn
	in io.Reader
	// header waits for its frame's body. yamux writes the two apart, from one goroutine.
	header []byte
}

func (c *frameConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func (c *frameConn) Write(p []byte) (int, error) {
	if len(c.header) == 0 && announcesData(p) {
		c.header = append(c.header, p...)
		return len(p), nil
	}
	header := c.header
	c.header = c.header[:0]
	send := func() (err error) {
		if len(header) > 0 {
			_, err = c.Conn.Write(header)
		}
		if err == nil {
			_, err = c.Conn.Write(p)
		}
		return err
	}
	if secure, ok := c.Conn.(*tls.Conn); ok && len(header) > 0 {
		if beneath, ok := secure.NetConn().(*socket.BatchingConn); ok {
			return len(p), beneath.Together(send)
		}
	}
	return len(p), send()
}

// announcesData reads a yamux header: version, type, flags, stream and length.
func announcesData(header []byte) bool {
	const size, typeData = 12, 0
	return len(header) == size && header[1] == typeData && binary.BigEndian.Uint32(header[8:]) > 0
}

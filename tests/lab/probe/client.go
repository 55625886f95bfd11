package probe

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// timeout is how long a client waits for a connection or a datagram.
const timeout = 3 * time.Second

// Client talks to a probe server, over a new connection for each call.
type Client struct {
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func (c Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.Dial(ctx, network, address)
}

// HTTP returns a client that uses no proxy and keeps no connection.
func (c Client) HTTP() *http.Client {
	return &http.Client{
		Timeout:   time.Minute,
		Transport: &http.Transport{DialContext: c.dial, DisableKeepAlives: true, ResponseHeaderTimeout: 10 * time.Second},
	}
}

// Get returns the body at url, or an error unless the status is 200.
func (c Client) Get(url string) ([]byte, error) {
	response, err := c.HTTP().Get(url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return body, err
}

// Ask asks the server at address, over "tcp" or "udp", who it is and whom it sees.
func (c Client) Ask(network, address string) (answer Answer, err error) {
	var reply []byte
	if network == "udp" {
		reply, err = c.exchange(address, []byte(question))
	} else {
		reply, err = c.Get("http://" + address)
	}
	if err == nil {
		err = json.Unmarshal(reply, &answer)
	}
	return answer, err
}

// Download checks that a reply of size bytes arrives whole.
func (c Client) Download(address string, size int) error {
	body, err := c.Get(fmt.Sprintf("http://%s/bytes?n=%d", address, size))
	if err == nil && len(body) != size {
		err = fmt.Errorf("%s sent %d bytes of %d", address, len(body), size)
	}
	return err
}

// Echo checks that a datagram of size bytes comes back whole.
func (c Client) Echo(address string, size int) error {
	sent := make([]byte, size)
	for i := range sent {
		sent[i] = byte(i % 251)
	}
	reply, err := c.exchange(address, sent)
	if err == nil && !bytes.Equal(reply, sent) {
		err = fmt.Errorf("%s echoed %d bytes that differ from the %d sent", address, len(reply), size)
	}
	return err
}

func (c Client) exchange(address string, datagram []byte) ([]byte, error) {
	conn, err := c.dial(context.Background(), "udp", address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write(datagram); err != nil {
		return nil, err
	}
	reply := make([]byte, 1<<16)
	n, err := conn.Read(reply)
	return reply[:n], err
}

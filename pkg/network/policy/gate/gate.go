// Package gate holds a new pod back until its node may let it start. A CNI plugin asks, and the
// node's policy enforcer answers.
package gate

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"skerry/pkg/datadir"
	"skerry/pkg/socket"
)

const (
	// Plugin is the CNI plugin's name.
	Plugin = "skerry-gate"
	// Socket is where a node answers.
	Socket = datadir.RunDir + "/policy/gate.sock"

	// The question is a line with the pod's UID, a space, and the result of the plugins before this one.
	// The answer is a line too: admitted, or the reason why not.
	admitted = "admitted"
	maxLine  = 64 << 10
	timeout  = 30 * time.Second
)

// Ask returns nil once the pod may start.
func Ask(path, podUID string, result json.RawMessage) error {
	oneLine, err := json.Marshal(result)
	if err != nil {
		return err
	}
	conn, err := net.Dial("unix", path)
	if err != nil {
		return fmt.Errorf("skerry is not running on this node: %w", err)
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_, writeErr := fmt.Fprintln(conn, podUID, string(oneLine))
	answer, err := readLine(conn)
	if err := errors.Join(writeErr, err); err != nil {
		return fmt.Errorf("skerry did not answer: %w", err)
	}
	if answer != admitted {
		return errors.New(answer)
	}
	return nil
}

// Question is a pod that waits.
type Question struct {
	PodUID string
	Result json.RawMessage
	conn   net.Conn
}

// Answer admits the pod if rejection is nil. Otherwise the kubelet shows the rejection, and tries again.
func (q Question) Answer(rejection error) {
	answer := admitted
	if rejection != nil {
		answer = fmt.Sprintf("%.1000s", strings.Join(strings.Fields(rejection.Error()), " "))
	}
	_, _ = fmt.Fprintln(q.conn, answer)
	_ = q.conn.Close()
}

// Listen takes questions until ctx ends, in a directory that only root can enter.
func Listen(ctx context.Context, path string) (<-chan Question, error) {
	listener, err := socket.ListenPrivate(path)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	questions := make(chan Question)
	go socket.Serve(listener, func(conn net.Conn) { pass(ctx, conn, questions) })
	return questions, nil
}

func pass(ctx context.Context, conn net.Conn, questions chan<- Question) {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if line, err := readLine(conn); err == nil {
		uid, result, _ := strings.Cut(line, " ")
		select {
		case questions <- Question{PodUID: uid, Result: json.RawMessage(result), conn: conn}:
			return
		case <-ctx.Done():
		}
	}
	_ = conn.Close()
}

func readLine(conn net.Conn) (string, error) {
	line, err := bufio.NewReader(io.LimitReader(conn, maxLine)).ReadString('\n')
	return strings.TrimSuffix(line, "\n"), err
}

package nodeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
)

// Socket is where a running node answers. Only root may enter its directory.
const Socket = datadir.RunDir + "/status/status.sock"

// answerTime is what a node gets beyond the time that it may wait for the API.
const answerTime = 2 * time.Second

// ErrDown says that no skerry runs here.
var ErrDown = errors.New("skerry is not running")

// Source takes a snapshot. It waits for the API no longer than ctx lasts.
type Source func(ctx context.Context) Node

// maxText bounds what is sent to Redact.
const maxText = 64 << 20

// Serve answers at path until ctx ends. redact masks the node's secrets, some of which, such as
// those of its flags, no other process can know.
func Serve(ctx context.Context, path string, take Source, redact func(string) string) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path)); err != nil {
		return err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /node", func(w http.ResponseWriter, r *http.Request) {
		patience, err := time.ParseDuration(r.URL.Query().Get("patience"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		_ = json.NewEncoder(w).Encode(take(ctx)) // The client sees a failure.
	})
	routes.HandleFunc("POST /redact", func(w http.ResponseWriter, r *http.Request) {
		text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxText))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, redact(string(text))) // The client sees a failure.
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: answerTime}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// Fetch asks the node at path, which waits for its API as long as patience says.
func Fetch(ctx context.Context, path string, patience time.Duration) (node Node, err error) {
	answer, err := call(ctx, path, patience+answerTime, http.MethodGet, "/node?patience="+patience.String(), "")
	if err != nil {
		return node, err
	}
	err = json.Unmarshal(answer, &node)
	return node, err
}

// Redact has the node at path mask its secrets in text.
func Redact(ctx context.Context, path, text string) (string, error) {
	answer, err := call(ctx, path, time.Minute, http.MethodPost, "/redact", text)
	return string(answer), err
}

func call(ctx context.Context, path string, limit time.Duration, method, route, body string) (answer []byte, err error) {
	client := http.Client{Timeout: limit, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://skerry"+route, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err == nil {
		defer func() { _ = response.Body.Close() }()
		if answer, err = io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			err = errors.New(response.Status)
		}
	}
	switch {
	case err == nil:
		return answer, nil
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return nil, ErrDown
	}
	return nil, health.New("not-answering", "skerry runs, but does not answer on %s: %v", path, err).
		Fix("look at the machine's load, and restart skerry if this lasts")
}

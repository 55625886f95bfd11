package admin

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/socket/unixhttp"
)

// NotRunning is the code of the problem that no server takes commands here.
const NotRunning health.Code = "server-not-running"

var socketPath = datadir.AdminSocket

// None is the request or the answer of a command that has none.
type None struct{}

// Command names a command. Its request and answer travel as gob, because JSON masks secrets.
type Command[Request, Answer any] string

// handle lets a command run to its end although the caller has gone, so that none is left half done.
func (c Command[Request, Answer]) handle(
	routes *http.ServeMux, limit time.Duration, run func(context.Context, Request) (Answer, error),
) {
	routes.HandleFunc("POST /"+string(c), func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), limit)
		defer cancel()
		var request Request
		var answer Answer
		err := gob.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			answer, err = run(ctx, request)
		}
		if err != nil {
			unixhttp.Fail(w, err)
			return
		}
		_ = gob.NewEncoder(w).Encode(answer) // The client sees a failure.
	})
}

// Call has the running server carry the command out.
func (c Command[Request, Answer]) Call(request Request) (Answer, error) {
	return c.call(&http.Client{Transport: unixhttp.Transport(socketPath)}, request)
}

func (c Command[Request, Answer]) call(client *http.Client, request Request) (answer Answer, err error) {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(request); err != nil {
		return answer, err
	}
	response, err := client.Post(unixhttp.URL+"/"+string(c), "application/octet-stream", &body)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return answer, health.New("not-root", "only root may give a server commands").Fix("run it with sudo")
	case unixhttp.IsDown(err):
		return answer, health.New(NotRunning, "no skerry server runs on this machine").Fix("run this on a server that is up")
	case err != nil:
		return answer, health.New("not-answering", "the server gave no answer: %v", errors.Unwrap(err)).
			Fix("if its binary was replaced while it ran, restart it; otherwise `skerry status` says what is wrong")
	}
	defer func() { _ = response.Body.Close() }()
	if err := unixhttp.Failure(response); err != nil {
		return answer, err
	}
	err = gob.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

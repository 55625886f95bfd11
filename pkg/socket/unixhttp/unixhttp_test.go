package unixhttp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"skerry/pkg/health"
	"skerry/tests/lab/bounded"
)

func TestAnErrorKeepsItsTextAndItsCode(t *testing.T) {
	problem := health.New("port-held", "cause").Fix("remedy")
	for _, sent := range []error{problem, fmt.Errorf("start: %w", problem), errors.New("plain")} {
		answer := httptest.NewRecorder()
		Fail(answer, sent)
		got := Failure(answer.Result())
		before, wasProblem := health.As(sent)
		after, isProblem := health.As(got)
		if got == nil || got.Error() != sent.Error() || isProblem != wasProblem || after.Code != before.Code {
			t.Errorf("%#v arrived as %#v", sent, got)
		}
		if sent == error(problem) && after != problem {
			t.Errorf("the problem's parts arrived as %#v", after)
		}
	}
}

func TestOnlyOKIsASuccessAndOnlyNotFoundAnotherRelease(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusInternalServerError} {
		answer := httptest.NewRecorder()
		http.Error(answer, "not JSON", status)
		err := Failure(answer.Result())
		if (err == nil) != (status == http.StatusOK) ||
			errors.Is(err, ErrUnknownRequest) != (status == http.StatusNotFound) {
			t.Errorf("%d gave %v", status, err)
		}
	}
}

func TestASocketIsDownBeforeAndAfterItIsServed(t *testing.T) {
	t.Chdir(t.TempDir())
	get := func() error {
		response, err := (&http.Client{Transport: Transport("s"), Timeout: bounded.Limit()}).Get(URL)
		if err != nil {
			return err
		}
		return errors.Join(Failure(response), response.Body.Close())
	}
	if err := get(); !IsDown(err) {
		t.Errorf("with no socket it gave %v", err)
	}
	listener, err := net.Listen("unix", "s")
	if err != nil {
		t.Fatal(err)
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Serve(ctx, listener, http.NotFoundHandler()) }()
	if err := get(); !errors.Is(err, ErrUnknownRequest) || IsDown(err) {
		t.Errorf("while served it gave %v", err)
	}
	cancel()
	if err := bounded.Receive(t, "the server's end", ended); err != nil || !IsDown(get()) {
		t.Errorf("it ended with %v, and a request then gave %v", err, get())
	}
	if err := Serve(t.Context(), listener, nil); err == nil {
		t.Error("a broken listener is no error")
	}
}

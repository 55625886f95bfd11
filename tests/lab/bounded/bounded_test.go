package bounded

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
)

type recorder struct{ failure string }

func (*recorder) Helper()                             {}
func (r *recorder) Fatalf(format string, args ...any) { r.failure = fmt.Sprintf(format, args...) }

func TestEveryWaitEnds(t *testing.T) {
	t.Setenv("SKERRY_LAB_WAIT", "10ms")
	var r recorder
	if Receive(&r, "nothing", make(chan int)); r.failure != "waited 10ms for nothing" {
		t.Errorf("a receive gave %q", r.failure)
	}
	silent, other := net.Pipe()
	defer func() { _ = other.Close() }()
	_, readErr := Conn(silent).Read(make([]byte, 1))
	_, commandErr := Output(exec.Command("sleep", "60"))
	callErr := Do(func() error { <-t.Context().Done(); return nil })
	for what, err := range map[string]error{"read": readErr, "command": commandErr, "call": callErr} {
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a %s gave %v", what, err)
		}
	}
}

package joinapi

import (
	"context"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyARejectionBlamesAPort(t *testing.T) {
	for _, c := range []struct {
		err    error
		want   string
		blames bool
	}{
		{os.NewSyscallError("connect", syscall.ECONNREFUSED), "start skerry there", true},
		{os.NewSyscallError("connect", syscall.EACCES), "a firewall prohibits", true},
		{os.NewSyscallError("connect", syscall.EHOSTUNREACH), "address has changed", false},
		{os.NewSyscallError("connect", syscall.ENETUNREACH), "no route", false},
		{context.DeadlineExceeded, "address has changed", false},
		{&net.DNSError{IsTimeout: true}, "resolver", false},
		{ErrStarting, "doctor", false},
	} {
		remedy := Unreachable("server:6443", c.err).Remedy
		if !strings.Contains(remedy, c.want) || strings.Contains(remedy, "port") != c.blames {
			t.Errorf("%v gives %q", c.err, remedy)
		}
	}
}

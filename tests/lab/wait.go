package lab

import (
	"errors"
	"fmt"
	"time"

	"skerry/tests/lab/bounded"
)

// ErrHopeless, wrapped in a condition's error, ends the wait at once.
var ErrHopeless = errors.New("waiting cannot help")

// WithTimeout returns a T for which Eventually, and every call that uses it, waits for at least limit.
func WithTimeout(t T, limit time.Duration) T { return withTimeout{t, limit} }

type withTimeout struct {
	T
	limit time.Duration
}

// Eventually waits until condition returns nil, and fails with its last error if it never does.
func Eventually(t T, what string, condition func() error) {
	t.Helper()
	limit := bounded.Limit()
	if slow, ok := t.(withTimeout); ok {
		limit = max(limit, slow.limit)
	}
	Within(t, limit, what, condition)
}

// Within is Eventually with a limit of the caller's.
func Within(t T, limit time.Duration, what string, condition func() error) {
	t.Helper()
	start := time.Now()
	for {
		err := condition()
		waited := time.Since(start)
		if err == nil {
			if waited > time.Second {
				t.Logf("waited %.1fs for %s", waited.Seconds(), what)
			}
			return
		}
		if waited > limit || errors.Is(err, ErrHopeless) {
			t.Fatalf("waited %.1fs for %s: %v", waited.Seconds(), what, err)
		}
		time.Sleep(min(10*time.Millisecond+waited/10, 250*time.Millisecond))
	}
}

// Expect makes a condition's result from a test: nil if ok, and otherwise the message.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

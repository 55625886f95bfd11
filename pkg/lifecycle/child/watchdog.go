package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
)

// Unresponsive is the code of the problem that a child does not answer.
const Unresponsive health.Code = "process-unresponsive"

const (
	probeInterval, probeTimeout, probeRetry = 10 * time.Second, 3 * time.Second, 2 * time.Second
	// A child is reported after reportAfter, and replaced then if a signal has stopped it. Any other may only be short
	// of processor time or disk, which a restart would make worse, and gets until replaceAfter.
	reportAfter, replaceAfter = 8 * time.Second, 3 * time.Minute
)

var errHung = errors.New("hung")

// watchdog judges one run of a child.
type watchdog struct {
	probe   func(context.Context) error
	stopped func() bool
	// report is told whether the child is overdue.
	report func(overdue bool)
}

// run returns why the child must be replaced, or nil when ctx ends. A start may take any time.
func (w watchdog) run(ctx context.Context) error {
	defer w.report(false)
	silence, answered := health.Grace{Period: reportAfter}, false
	for pause := probeInterval; lifecycle.Sleep(ctx, pause); {
		stopped := w.stopped()
		answers := !stopped && w.answers(ctx)
		answered = answered || answers
		now := time.Now()
		overdue := silence.Over(now, stopped || answered && !answers) && ctx.Err() == nil
		switch w.report(overdue); {
		case overdue && stopped:
			return fmt.Errorf("%w: a signal had stopped it", errHung)
		case overdue && silence.Lasted(now) >= replaceAfter:
			return fmt.Errorf("%w: it gave no answer for %s", errHung, replaceAfter)
		}
		if pause = probeInterval; silence.Troubled() {
			pause = probeRetry
		}
	}
	return nil
}

func (w watchdog) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return w.probe == nil || w.probe(ctx) == nil
}

// watch kills process if it hangs. stop ends that, and returns why it was killed, if it was.
func (p Process[S]) watch(ctx context.Context, process *os.Process) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	w := watchdog{probe: p.Probe, stopped: func() bool { return isStopped(process.Pid) }, report: func(overdue bool) {
		p.Problems.SetIf(p.Name+"'s answers", overdue, health.New(Unresponsive, "%s does not answer", p.Name).
			Fix("look at the machine's load, memory and disk, and read %s; skerry replaces it after %s",
				p.Logs.Path(p.Name), replaceAfter))
	}}
	verdict := make(chan error, 1)
	go func() {
		hang := w.run(ctx)
		if verdict <- hang; hang != nil {
			_ = process.Kill() // It may have ended.
		}
	}()
	return func() error {
		cancel()
		return <-verdict
	}
}

// isStopped is false for a process that a debugger holds.
func isStopped(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // It may have ended.
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" T"))
}

// HTTPProbe returns a probe that takes any answer but a server's error.
func HTTPProbe(transport http.RoundTripper, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		if response.StatusCode >= http.StatusInternalServerError {
			err = errors.New(response.Status)
		}
		return errors.Join(err, response.Body.Close())
	}
}

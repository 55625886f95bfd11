package child

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle/idle"
	"skerry/pkg/logging"
	"skerry/pkg/memory"
)

// reportsFD is the first descriptor after the standard three.
const reportsFD = 3

var errExited = errors.New("exit status 0")

// Stage is a point in a child's start that its parent waits for.
type Stage string

// report is one message from a child to its parent. One field is set.
type report struct {
	Stage          Stage           `json:"stage,omitempty"`
	Line           string          `json:"line,omitempty"`
	PermanentError *health.Problem `json:"refusal,omitempty"`
	Active         *activeProblems `json:"standing,omitempty"`
}

// activeProblems is all that one source in a child has to report.
type activeProblems struct {
	Source   string           `json:"source"`
	Problems []health.Problem `json:"problems"`
}

// Parent is a child's line to its parent.
type Parent struct {
	mu      sync.Mutex
	encoder *json.Encoder
}

// Serve is a child's main function. If run returns a health.Problem, the parent shows it as the
// reason why skerry cannot start.
func Serve[S any](name string, run func(spec S, parent *Parent) error) error {
	syscall.CloseOnExec(reportsFD)
	// Otherwise ps and ss call the process "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // Only a label.
	var spec S
	if err := gob.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return fmt.Errorf("only skerry itself starts this command: read its settings: %w", err)
	}
	parent := &Parent{encoder: json.NewEncoder(os.NewFile(reportsFD, "reports"))}
	idle.WhenIdle(memory.Read().Usable)
	err := run(spec, parent)
	if problem, ok := health.As(err); ok {
		parent.send(report{PermanentError: &problem})
	}
	return err
}

// Reached tells the parent that a stage is done.
func (p *Parent) Reached(stage Stage) { p.send(report{Stage: stage}) }

// Logger returns a logger whose lines appear among the parent's own.
func (p *Parent) Logger(debug bool) *slog.Logger {
	return logging.New(lineWriter{p}, debug)
}

// Tracker returns a tracker whose problems are active in the parent's, for as long as this process lives.
func (p *Parent) Tracker() *health.Tracker {
	return health.NewForwardingTracker(func(source string, problems []health.Problem) {
		p.send(report{Active: &activeProblems{Source: source, Problems: problems}})
	})
}

func (p *Parent) send(r report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.encoder.Encode(r) // Fails only if the parent is gone, and then so is this process.
}

type lineWriter struct{ parent *Parent }

func (w lineWriter) Write(line []byte) (int, error) {
	w.parent.send(report{Line: strings.TrimSuffix(string(line), "\n")})
	return len(line), nil
}

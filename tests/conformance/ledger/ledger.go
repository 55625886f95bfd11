// Package ledger keeps the outcomes of upstream's tests, so that a long run can be resumed.
package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"sync"
)

// State is how a test ended, in Ginkgo's words. Any but Passed and Skipped is a failure.
type State string

// The states that need no further run.
const (
	Passed State = "passed"
	// Skipped is the test's own verdict that it does not apply.
	Skipped State = "skipped"
)

// Outcome is one run of one test.
type Outcome struct {
	Name    string  `json:"name"`
	State   State   `json:"state"`
	Reason  string  `json:"reason,omitempty"`
	Seconds float64 `json:"seconds"`
	// Skerry is the version that was tested.
	Skerry string `json:"skerry"`
}

// Finished reports whether the test needs no further run.
func (o Outcome) Finished() bool { return o.State == Passed || o.State == Skipped }

// Ledger is a file with one outcome a line, oldest first.
type Ledger struct {
	path string
	mu   sync.Mutex
	runs map[string][]Outcome
}

// Open reads the ledger at path, if there is one.
func Open(path string) (*Ledger, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l := &Ledger{path: path, runs: map[string][]Outcome{}}
	for line := range bytes.Lines(content) {
		// A line that an interruption cut short only means that its test runs again.
		var outcome Outcome
		if json.Unmarshal(line, &outcome) == nil {
			l.runs[outcome.Name] = append(l.runs[outcome.Name], outcome)
		}
	}
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		return l, l.appendLine(nil)
	}
	return l, nil
}

// Record adds an outcome.
func (l *Ledger) Record(outcome Outcome) error {
	line, err := json.Marshal(outcome)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs[outcome.Name] = append(l.runs[outcome.Name], outcome)
	return l.appendLine(line)
}

func (l *Ledger) appendLine(line []byte) error {
	file, err := os.OpenFile(l.path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Close())
}

// Last returns a test's latest outcome, whose State is empty if it never ran, and how many runs came before.
func (l *Ledger) Last(name string) (outcome Outcome, earlier int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if runs := l.runs[name]; len(runs) > 0 {
		return runs[len(runs)-1], len(runs) - 1
	}
	return Outcome{Name: name}, 0
}

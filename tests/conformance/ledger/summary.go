package ledger

import (
	"fmt"
	"strings"
)

const reasonLength = 300

// Summary sorts a suite's tests by their latest outcome.
type Summary struct {
	Passed, Failed, Skipped, NotRun []Outcome
	// Retried are those of Passed that had failed before.
	Retried []Outcome
}

// Summarise looks up the named tests.
func (l *Ledger) Summarise(names []string) Summary {
	var s Summary
	for _, name := range names {
		switch outcome, earlier := l.Last(name); outcome.State {
		case Passed:
			s.Passed = append(s.Passed, outcome)
			if earlier > 0 {
				s.Retried = append(s.Retried, outcome)
			}
		case Skipped:
			s.Skipped = append(s.Skipped, outcome)
		case "":
			s.NotRun = append(s.NotRun, outcome)
		default:
			s.Failed = append(s.Failed, outcome)
		}
	}
	return s
}

// Counts is the summary in one line.
func (s Summary) Counts() string {
	return fmt.Sprintf("%d passed (%d after an earlier failure), %d failed, %d skipped by upstream, %d not run",
		len(s.Passed), len(s.Retried), len(s.Failed), len(s.Skipped), len(s.NotRun))
}

// String gives the counts, and every test that did not pass at once.
func (s Summary) String() string {
	text := s.Counts() + "\n"
	for _, group := range []struct {
		title    string
		outcomes []Outcome
	}{{"failed", s.Failed}, {"passed after an earlier failure", s.Retried}, {"skipped", s.Skipped}, {"not run", s.NotRun}} {
		for _, outcome := range group.outcomes {
			text += group.title + ": " + outcome.Name + "\n"
			if outcome.Reason != "" {
				text += fmt.Sprintf("    %.*s\n", reasonLength, strings.Join(strings.Fields(outcome.Reason), " "))
			}
		}
	}
	return text
}

package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"skerry/pkg/health"
)

// The codes of the problems that this package reports.
const (
	codeFile     health.Code = "config-file"
	codeSyntax   health.Code = "config-syntax"
	codeUnknown  health.Code = "config-unknown-key"
	codeRepeated health.Code = "config-repeated-key"
	codeRole     health.Code = "config-wrong-role"
	codeValue    health.Code = "config-bad-value"
	codeLacking  health.Code = "config-unsupported"
	codeConflict health.Code = "config-conflict"
	codeChange   health.Code = "config-cluster-changed"
)

const maxListed = 50

// Errors is everything that is wrong with a configuration. It prints one problem a line.
type Errors []health.Problem

func (e Errors) Error() string {
	var lines []string
	for _, problem := range e[:min(len(e), maxListed)] {
		lines = append(lines, problem.Error())
	}
	if len(e) > maxListed {
		lines = append(lines, fmt.Sprintf("and %d more", len(e)-maxListed))
	}
	return strings.Join(lines, "\n")
}

// Unwrap lets health.As find the first problem.
func (e Errors) Unwrap() []error {
	errs := make([]error, len(e))
	for i, problem := range e {
		errs[i] = problem
	}
	return errs
}

// origin is where a value was given: a file and line, a flag or a variable.
type origin struct {
	source string
	line   int
}

func (o origin) String() string {
	if o.line > 0 {
		return o.source + ":" + strconv.Itoa(o.line)
	}
	return o.source
}

type finding struct {
	at      origin
	problem health.Problem
}

// report collects problems, so that a user sees them all at once.
type report struct {
	errors, warnings []finding
}

func (r *report) fail(at origin, p health.Problem) { r.errors = append(r.errors, finding{at, p}) }
func (r *report) warn(at origin, p health.Problem) { r.warnings = append(r.warnings, finding{at, p}) }

// located orders findings by file and line, and opens each cause with its place.
func located(findings []finding) []health.Problem {
	slices.SortStableFunc(findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.at.source, b.at.source), cmp.Compare(a.at.line, b.at.line))
	})
	var problems []health.Problem
	for _, f := range findings {
		if f.at.source != "" {
			f.problem.Cause = f.at.String() + ": " + f.problem.Cause
		}
		problems = append(problems, f.problem)
	}
	return problems
}

// A secret can land in another key's value through a slip in indentation or a pasted command.
var hintsAtSecret = regexp.MustCompile(`(?i)K10[0-9a-f]{8}|::(server|node):|(token|secret|password|key)\s*[=: ]|vpn-auth|tskey-|@`)

// quote shows a user's text in a message, shortened, unless it may hold a secret.
func quote(text string) string {
	if hintsAtSecret.MatchString(text) {
		return Masked
	}
	if runes := []rune(text); len(runes) > 80 {
		text = string(runes[:80]) + "..."
	}
	return strconv.Quote(text)
}

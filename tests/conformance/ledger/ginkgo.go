package ledger

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Spec is a test in Ginkgo's JSON report.
type Spec struct {
	Outcome
	// Log is what the test printed.
	Log string
}

// ParseReport returns the tests of a report. It lists those outside the focus too, as skipped with no reason.
func ParseReport(report []byte) ([]Spec, error) {
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts    []string
			LeafNodeType, LeafNodeText string
			State                      State
			RunTime                    time.Duration
			Failure                    struct{ Message string }
			CapturedGinkgoWriterOutput string
		}
	}
	if err := json.Unmarshal(report, &suites); err != nil {
		return nil, fmt.Errorf("read Ginkgo's report: %w", err)
	}
	var specs []Spec
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			if spec.LeafNodeType != "It" {
				continue
			}
			texts := slices.DeleteFunc(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), func(text string) bool { return text == "" })
			specs = append(specs, Spec{Log: spec.CapturedGinkgoWriterOutput, Outcome: Outcome{
				Name: strings.Join(texts, " "), State: spec.State, Reason: spec.Failure.Message, Seconds: spec.RunTime.Seconds(),
			}})
		}
	}
	return specs, nil
}

// Ran is false for a test that Ginkgo passed over: one outside the focus, or all after a failed set-up.
func (s Spec) Ran() bool { return s.State != Skipped || s.Reason != "" }

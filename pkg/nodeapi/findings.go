package nodeapi

import "skerry/pkg/health"

// Report is the result of an examination.
type Report struct {
	Node     string           `json:"node"`
	Running  bool             `json:"running"`
	Findings []health.Finding `json:"findings"`
	// Unchecked says what could not be looked at, and why.
	Unchecked []string `json:"unchecked"`
}

// Problems returns every finding's, each before those of its consequences.
func (r Report) Problems() []health.Problem {
	problems := []health.Problem{}
	for _, finding := range r.Findings {
		problems = append(problems, finding.Problem)
		for _, consequence := range finding.Consequences {
			problems = append(problems, consequence.Problem)
		}
	}
	return problems
}

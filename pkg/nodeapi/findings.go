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

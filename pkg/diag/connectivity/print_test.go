package connectivity

import (
	"testing"

	"skerry/pkg/diag/screen"
	"skerry/pkg/network/ipfamily"
)

func TestACellNamesTheFamilyThatFailsAlone(t *testing.T) {
	var report Report
	for to, failures := range map[string][2]string{"good": {}, "half": {"", "timeout"}, "bad": {"timeout", "timeout"}} {
		report.Results = append(report.Results,
			Result{Path: PodToPod, From: "a", To: to, Family: ipfamily.IPv4, Failure: failures[0]},
			Result{Path: PodToPod, From: "a", To: to, Family: ipfamily.IPv6, Failure: failures[1]})
	}
	for to, want := range map[string]screen.Cell{
		"good": screen.Good.Of("ok"), "half": screen.Bad.Of("FAIL IPv6"), "bad": screen.Bad.Of("FAIL"),
		"untried": screen.Faint.Of("-"),
	} {
		if got := report.cell(PodToPod, "a", to); got != want {
			t.Errorf("to %s: got %v, want %v", to, got, want)
		}
	}
}

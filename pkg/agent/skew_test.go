package agent

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnAgentMayTrailItsServerByThreeMinorsAndNeverLead(t *testing.T) {
	for server, want := range map[string]string{
		"v1.36.9+skerry.1": "upgrade the servers", "v1.37.0+skerry.1": "[]", "v1.40.1+skerry.2": "[]", "v1.41.0+skerry.1": "upgrade this agent",
	} {
		if got := fmt.Sprint(skewProblems("v1.37.3+skerry.1", server)); !strings.Contains(got, want) {
			t.Errorf("with %s: %s", server, got)
		}
	}
}

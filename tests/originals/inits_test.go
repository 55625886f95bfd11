package originals

import (
	"os/exec"
	"testing"
)

// It stands here because a test that imported the package would be held back itself.
func TestGoStillLetsInitialisersBeHeldBack(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "run", "../../pkg/lifecycle/inits/testdata/program").CombinedOutput()
	if err != nil || string(out) != "main first second again " {
		t.Errorf("it printed %q (%v); compare pkg/lifecycle/inits with the runtime's moduledata and initTask", out, err)
	}
}

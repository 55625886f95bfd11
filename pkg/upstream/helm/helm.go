// Package helm installs, upgrades and uninstalls one release through Helm's SDK, in a child process.
package helm

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"skerry/pkg/helmtask"
)

// Main is the child.
func Main() error {
	_ = os.WriteFile("/proc/self/comm", []byte(helmtask.CommandName), 0) // It only names the process in ps.
	// If a chart uses up the memory, the kernel should end this process and no other.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) // The task can do without it.
	var task helmtask.Task
	if err := json.NewDecoder(os.Stdin).Decode(&task); err != nil {
		return fmt.Errorf("only skerry itself starts this command: read its task: %w", err)
	}
	answer := os.Stdout
	os.Stdout = os.Stderr
	outcome := perform(context.Background(), task)
	outcome.Message = strings.TrimPrefix(strings.TrimSpace(outcome.Message), "error while running post render on files: ")
	return json.NewEncoder(answer).Encode(outcome)
}

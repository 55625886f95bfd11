// Package helmtask describes what should become of one release, and has a child process carry that out.
//
// Each task runs in a short-lived child process. A chart is a program: its templates may loop or
// use up the stack, and a repository's index may take hundreds of MiB to read. None of that should
// reach the control plane, and an uninstall cannot be cancelled in any other way.
package helmtask

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"skerry/pkg/lifecycle/child"
	"skerry/pkg/pki"
	"skerry/pkg/prune"
)

const (
	// CommandName is the child's internal command.
	CommandName = "helm"
	// TrustAnnotation on a HelmChart gives its valuesSecrets all the rights that the HelmChart has.
	TrustAnnotation = "skerry.io/trust-values-secrets"
	// MaxVital is where Outcome.Vital is cut off.
	MaxVital = 100
	// FetchTimeout is how long a chart may take to arrive.
	FetchTimeout = 5 * time.Minute
)

// Task is what should become of one release.
type Task struct {
	Access          pki.Access
	Name, Namespace string
	// Owner is noted in the release. One that has another owner is never touched.
	Owner     string
	Driver    string
	Timeout   time.Duration
	Uninstall bool

	Source  Source
	Cluster Cluster
	// Values are YAML documents, the weakest first. Set comes after them.
	Values []Values
	Set    []Assignment

	CreateNamespace, TakeOwnership, ForceConflicts bool
	// ServerSide is true, false or auto.
	ServerSide string
	// Confined gives the Values that are Secret only the rights of the role edit in the namespace Owner.
	Confined bool
	// Hooks is Outcome.Hooks of the last task.
	Hooks string
	// Reinstall allows removing a release whose upgrade has failed.
	Reinstall bool
	// AsOnK3s takes the values that k3s's patched chart of Traefik takes, and upgrades the chart's CRDs.
	AsOnK3s bool
	// GatewayAPI has the Gateway API's CRDs installed before the chart.
	GatewayAPI bool
}

// Values is one YAML document, and where the user wrote it.
type Values struct {
	Origin, YAML string
	// Secret keeps the document out of error messages.
	Secret bool
}

// Assignment is one --set, or with Text one --set-string.
type Assignment struct {
	Key, Value string
	Text       bool
}

// Outcome is how a task ended. Its zero Reason is success.
type Outcome struct {
	Reason  Reason
	Message string
	// Revision is that of the release, if it exists now, and Chart is the name and version installed.
	Revision int
	Chart    string
	// Hooks is a digest of the release's hooks for an uninstall, as skerry last wrote them.
	Hooks string
	// Unknown says which values the chart's schema would have refused, under Task.AsOnK3s.
	Unknown string
	// Vital are the release's Services and workloads, each as "Kind namespace/name".
	Vital []string
	// GatewayKinds are the resources of the Gateway API that Traefik needs.
	GatewayKinds []string
	// Deleted are the objects that Helm deleted, and Kept those that it was not allowed to.
	Deleted []prune.Ref
	Kept    []prune.Kept
}

// Reason says at which step a task failed.
type Reason string

// Only after ReleaseFailed may the cluster differ from what it was.
const (
	ChartUnavailable Reason = "ChartUnavailable"
	InvalidInput     Reason = "InvalidInput"
	ReleaseFailed    Reason = "ReleaseFailed"
)

// Failure is the outcome of an error.
func Failure(reason Reason, err error) Outcome { return Outcome{Reason: reason, Message: err.Error()} }

// Runner starts the children.
type Runner struct {
	// Env is added to their environment.
	Env []string
	Log io.Writer
}

// Run does a task, and ends it early if ctx ends.
func (r Runner) Run(ctx context.Context, task Task) Outcome {
	// Helm's timeout is for each wait: hooks before, hooks after, and both again for a reinstall.
	limit := 4*task.Timeout + FetchTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took over %s", limit))
	defer cancel()
	input, err := json.Marshal(task)
	if err != nil {
		return Failure(InvalidInput, err)
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env = []string{"skerry", child.Command, CommandName}, append(os.Environ(), r.Env...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), r.Log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The kernel sends Pdeathsig when the thread that forked ends, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	output, err := cmd.Output()
	var outcome Outcome
	if err == nil {
		err = json.Unmarshal(output, &outcome)
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return Failure(ReleaseFailed, fmt.Errorf("the process that ran Helm ended early: %w; the server's control-plane.log may say why", err))
	}
	return outcome
}

package lab

import (
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Where skerry keeps its files by default.
const (
	DataDir    = "/var/lib/skerry"
	ConfigFile = "/etc/skerry/config.yaml"
	Kubeconfig = "/etc/skerry/skerry.yaml"
)

// Options are what skerry is started with.
type Options struct {
	// Config is the text of config.yaml. When it is empty the file is left as it is.
	Config string
	Args   []string
	// Env holds NAME=value pairs.
	Env []string
	// Wrapper is a command that runs skerry, such as `probe without-nftables`.
	Wrapper []string
}

// Node is skerry on a host.
type Node struct {
	*Host
	// Skerry is the latest run of `skerry server` or `skerry agent`.
	Skerry *Process
	// Options may be changed for the next Up.
	Options Options

	command []string
}

// NewNode prepares a host to run a command of skerry's, "server" or "agent" and any arguments that
// it always needs, and gives it the lab's Image. Most tests use StartServer and Join instead.
func NewNode(t T, host *Host, options Options, command ...string) *Node {
	t.Helper()
	if _, err := os.Stat(Binary()); err != nil {
		t.Fatalf("there is no skerry to test, which `make build` makes: %v", err)
	}
	host.WriteFile(t, DataDir+"/agent/images/probe.tar", ImageArchive(t, Image))
	return &Node{Host: host, Options: options, command: command}
}

// Up starts skerry and does not wait for it.
func (n *Node) Up(t T) {
	t.Helper()
	if n.Options.Config != "" {
		n.WriteFile(t, ConfigFile, n.Options.Config)
	}
	n.Skerry = n.Start(t, slices.Concat([]string{"env"}, n.Options.Env, n.Options.Wrapper, []string{"skerry"}, n.command, n.Options.Args)...)
}

// WaitStarted waits for the line with which skerry ends its start-up.
func (n *Node) WaitStarted(t T) {
	t.Helper()
	n.Skerry.WaitFor(t, "is ready")
}

// Restart stops skerry if it runs, starts it, and waits until it has started.
func (n *Node) Restart(t T) {
	t.Helper()
	n.Skerry.Stop(t)
	n.Up(t)
	n.WaitStarted(t)
}

// AbsentNode is the nth of up to 254 Nodes that no machine stands behind. It has the label "absent".
func AbsentNode(n int) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprint("absent-", n), Labels: map[string]string{"absent": ""},
		Annotations: map[string]string{"skerry.io/internal-ip": fmt.Sprint("172.20.0.", n+1)},
	}}
}

// Package launch holds what the supervisor and the control plane's process tell each other. It stands apart so that the
// supervisor does not import the control plane.
package launch

import (
	"errors"
	"net/netip"
	"syscall"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle/child"
	"skerry/pkg/pki"
	"skerry/pkg/server/portmux"
	"skerry/pkg/socket"
)

// Name is the process's name.
const Name = "control-plane"

// The stages of its start.
const (
	// Opened means that the token is right and on disk, and that the join API answers.
	Opened child.Stage = "opened"
	// Listening means that the apiserver has done the busiest part of its start.
	Listening child.Stage = "listening"
	// Serving means that the API is ready and holds the built-in objects.
	Serving child.Stage = "serving"
	// Outdated asks for a restart, as the Kubernetes that the data's guard now names.
	Outdated child.Stage = "outdated"
	// RestartAll asks for a restart of the whole server.
	RestartAll child.Stage = "restart-all"
)

// Spec is all that the control plane is told.
type Spec struct {
	Dir               datadir.Dir
	Node              string
	Logging           config.Logging
	Control           config.Control
	Cluster           config.Cluster
	Token, AgentToken pki.Token
	NodePassword      config.Secret
	Bind              netip.Addr
	Datastore         config.DatastoreKind
	// EtcdStarts restarts the control plane with embedded etcd, whose clients would back off for minutes.
	EtcdStarts int
	// Minor is the Kubernetes to act as: the binary's, or during an upgrade the one before.
	Minor uint
	// CAs is the stage of their rotation that the whole server has started with.
	CAs pki.Epoch
	// Addrs are the node's internal and external addresses.
	Addrs     []netip.Addr
	Advertise netip.AddrPort
	// APIAddrs are where nodes may find this server.
	APIAddrs []netip.AddrPort
	// Kubelet is where this machine's kubelet listens.
	Kubelet netip.AddrPort
	// NoProxy is the user's NO_PROXY, which this process's own environment lacks.
	NoProxy string
}

// OpenPort takes the server's port, or explains why it cannot.
func OpenPort(bind netip.Addr, port uint16, floating ...netip.Addr) (*portmux.Mux, error) {
	mux, err := socket.AwaitPort(func() (*portmux.Mux, error) { return portmux.Open(bind, port, floating...) })
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, health.New("port-taken", "port %d is taken by another program", port).
			Fix("find it with `ss -ltnp sport = :%d` and stop it, or choose another port with https-listen-port", port)
	case err != nil:
		return nil, health.New("port-unusable", "cannot listen: %v", err).Fix("check bind-address and https-listen-port")
	}
	return mux, nil
}

// Certificates returns the directory of a control plane's certificates.
func Certificates(dir datadir.Dir) pki.Directory { return pki.Directory(dir.Server("tls")) }

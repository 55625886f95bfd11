// Package joinapi is the protocol between a node and a server's join API, and its client. Agents
// of older releases speak it too: add fields and routes, never change them.
package joinapi

import (
	"cmp"
	"net/netip"
	"slices"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
)

const (
	// ALPN, offered in the TLS ClientHello, tells the server's port that a connection is for the
	// join API and not for the apiserver.
	ALPN = "skerry"
	// ServerName is in every server's certificate and in no other, so a node can verify a server
	// at whatever address a NAT gives it.
	ServerName = "server.skerry.internal"
	// MaxBody bounds every request and answer, in bytes.
	MaxBody = 256 << 10
)

// The routes. CAPath, PingPath and ProofPath need no credential.
const (
	CAPath           = "/cacerts"
	PingPath         = "/v1/ping"
	ProofPath        = "/v1/proof"
	SettingsPath     = "/v1/settings"
	CertificatesPath = "/v1/enrol"
	TunnelPath       = "/v1/tunnel"
)

// The codes of rejections that no retry can mend.
const (
	WrongToken     health.Code = "token-rejected"
	WrongCA        health.Code = "ca-hash-mismatch"
	NameTaken      health.Code = "node-password-rejected"
	Removed        health.Code = "node-removed"
	BadCertRequest health.Code = "enrolment-invalid"
)

// Pong is a server's answer to a ping.
type Pong struct {
	Server string `json:"server"`
	// From and To are the connection's ends as the server sees them.
	From netip.Addr `json:"from,omitzero"`
	To   netip.Addr `json:"to,omitzero"`
}

// Settings is what a node takes from the cluster.
type Settings struct {
	Cluster   config.Cluster `json:"cluster"`
	Servers   []Server       `json:"servers"`
	ClientCA  []byte         `json:"clientCA"`
	GossipKey []byte         `json:"gossipKey"`
	// Upgrading has the node report at UpgradePath.
	Upgrading bool  `json:"upgrading,omitempty"`
	Trust     Trust `json:"trust,omitzero"`
}

// Trust is empty until the cluster's CAs are first rotated. Its JSON form is also a stored format.
type Trust struct {
	Epoch pki.Epoch `json:"epoch"`
	// Settled says that every server has followed the epoch, so that nodes may.
	Settled bool `json:"settled,omitempty"`
	// ServerCAs take the place of the CA that the node has joined with.
	ServerCAs []byte `json:"serverCAs"`
	// Hashes name this cluster in its tokens, old and new.
	Hashes    []string `json:"hashes"`
	ClusterID string   `json:"clusterID"`
}

// ClusterID tells a node's caches of this cluster from another's.
func (s Settings) ClusterID() string { return cmp.Or(s.Trust.ClusterID, pki.HashCA(s.ClientCA)) }

// Server is one server and the addresses at which it may be reached. The last is the one that it advertises.
type Server struct {
	Name  string           `json:"name"`
	Addrs []netip.AddrPort `json:"addrs"`
}

// AppendAddresses adds those of the servers' addresses that are not among addresses yet.
func AppendAddresses(addresses []string, servers []Server) []string {
	for _, server := range servers {
		for _, addr := range server.Addrs {
			if !slices.Contains(addresses, addr.String()) {
				addresses = append(addresses, addr.String())
			}
		}
	}
	return addresses
}

// Credential names one of a node's certificates.
type Credential string

// A node's certificates.
const (
	KubeletClient  Credential = "client-kubelet"
	KubeletServing Credential = "serving-kubelet"
	KubeProxy      Credential = "client-kube-proxy"
	// Reader may read Nodes, Services and EndpointSlices, for the node's network.
	Reader Credential = "client-reader"
)

// Credentials lists every certificate that a node asks for.
func Credentials() []Credential {
	return []Credential{KubeletClient, KubeletServing, KubeProxy, Reader}
}

// CertRequest asks for a node's certificates. The private keys stay on the node.
type CertRequest struct {
	Node     string                `json:"node"`
	Password string                `json:"password"`
	Addrs    []netip.Addr          `json:"addrs"`
	Requests map[Credential][]byte `json:"requests"`
	// Remote says that the node reaches the servers only through a NAT or a public network.
	Remote bool `json:"remote,omitempty"`
	// Encrypted says that the node has had WireGuard in this cluster, whose settings have since gone back.
	Encrypted bool `json:"encrypted,omitempty"`
}

// Certificates is the answer to a CertRequest, in PEM.
type Certificates map[Credential][]byte

// HasBeenRemoved is what a machine hears after `skerry node remove`.
func HasBeenRemoved(node string) health.Problem {
	return health.New(Removed, "this machine, the node %s, has been removed from the cluster", node).
		Fix("run `skerry uninstall` here; or to take it back, run `skerry node readmit %s` on a server, "+
			"and restart skerry here with a token", node)
}

// Package e2e tests the built skerry in the lab, one file to a topic.
package e2e

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"skerry/tests/lab"
)

const dualStack = `
cluster-cidr: 10.42.0.0/16,fd00:42::/56
service-cidr: 10.43.0.0/16,fd00:43::/112
`

// site is a dual-stack cluster of three nodes on a home LAN, and the clients around it:
//
//	server, agent, cloud, lan-client ── home ── router (NAT, resolver) ── internet ── outside
//	server, agent, cloud, vpn-client ── vpn0, which came up after the nodes
type site struct {
	*lab.Cluster
	Lab *lab.Lab

	Agent *lab.Node
	// Cloud is behind a 1:1 NAT, and has CloudPublic as its node-external-ip.
	Cloud       *lab.Node
	CloudPublic lab.Addrs

	Home, Internet *lab.LAN
	Router         *lab.Router
	// Outside serves on port 80, and the router's resolver knows it as outside.test.
	Outside   *lab.Host
	LANClient *lab.Host
	VPNClient *lab.Host
	// VPN holds each member's addresses there, by name.
	VPN map[string]lab.Addrs
}

var (
	sharedSite  site
	sharedStart sync.Once
	sharedReady bool
)

// shared returns the site that tests share, and starts it for the first of them. A test leaves
// it as it found it, with skerry running on every node.
func shared(t *testing.T) *site {
	t.Helper()
	s := &sharedSite
	sharedStart.Do(func() {
		s.Lab = lab.Open(t)
		s.Lab.KeepLogsOnFailure(t)
		s.start(t)
		sharedReady = true
	})
	if !sharedReady {
		t.Fatal("the shared cluster did not start: see the first failure")
	}
	s.Lab.KeepLogsOnFailure(t)
	s.WaitReady(t)
	return s
}

func (s *site) start(t *testing.T) {
	l := s.Lab
	s.Home = l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
	s.Internet = l.LAN(t, "203.0.113.0/24", "2001:db8::/64")
	s.Router = l.Router(t, "router", s.Home, s.Internet, lab.PortPreservingNAT)
	s.Outside = l.Host(t, "outside", s.Internet)
	s.Outside.Serve(t, ":80")
	s.Router.ServeDNS(t, s.Home.Gateway()[0], map[string]lab.Addrs{"outside.test": s.Outside.Addrs()})

	s.Cluster = lab.StartServer(t, l.Host(t, "server", s.Home), lab.Options{Config: dualStack})
	s.Agent = s.Join(t, l.Host(t, "agent", s.Home), lab.Options{})
	cloud := l.Host(t, "cloud", s.Home)
	s.CloudPublic = s.Router.OneToOne(t, cloud)
	s.Cloud = s.Join(t, cloud, lab.Options{Config: "node-external-ip: " + s.CloudPublic.String()})
	s.LANClient = l.Host(t, "lan-client", s.Home)
	s.VPNClient = l.Host(t, "vpn-client")
	s.WaitReady(t)

	vpn := l.VPN(t, "vpn0", "100.64.0.0/10", "fd7a:115c:a1e0::/48")
	s.VPN = map[string]lab.Addrs{}
	for _, host := range []*lab.Host{s.Server.Host, s.Agent.Host, s.Cloud.Host, s.VPNClient} {
		s.VPN[host.Name] = vpn.Join(t, host)
	}
}

func TestMain(m *testing.M) {
	status := m.Run()
	if sharedSite.Lab != nil {
		if err := sharedSite.Lab.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "removing the shared lab:", err)
			status = 1
		}
	}
	os.Exit(status)
}

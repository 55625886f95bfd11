// Package e2e tests the built skerry in the lab, one file to a topic.
package e2e

import (
	"flag"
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
	// StartUp is what the plain site's server printed at its first start.
	StartUp string
}

// fixture is a site that starts for the first test that asks for it, and lasts until the last.
type fixture struct {
	site
	once  sync.Once
	ready bool
}

var sharedFixture, plainFixture fixture

// shared returns the site that most tests use. A test leaves it as it found it, with skerry
// running on every node.
func shared(t *testing.T) *site {
	t.Helper()
	return sharedFixture.get(t, (*site).start)
}

// plain returns a site that is only its router and an IPv4 server with no configuration at all.
// Tests may restart that server.
func plain(t *testing.T) *site {
	t.Helper()
	return plainFixture.get(t, func(s *site, t *testing.T) {
		s.Home, s.Internet = s.Lab.LAN(t, "192.168.1.0/24"), s.Lab.LAN(t, "203.0.113.0/24")
		s.connect(t)
		s.Cluster = lab.StartServer(t, s.Lab.Host(t, "server", s.Home), lab.Options{})
		s.WaitReady(t)
		s.Server.Skerry.WaitFor(t, "skerry agent")
		s.StartUp = s.Server.Skerry.Output()
	})
}

func (f *fixture) get(t *testing.T, start func(*site, *testing.T)) *site {
	t.Helper()
	f.once.Do(func() {
		f.Lab = lab.Open(t)
		f.Lab.KeepLogsOnFailure(t)
		start(&f.site, t)
		f.ready = true
	})
	if !f.ready {
		t.Fatal("this test's cluster did not start: see the first failure")
	}
	f.Lab.KeepLogsOnFailure(t)
	// One failure should not be every later test's too.
	for _, node := range f.Nodes {
		if !node.Skerry.Running() {
			t.Logf("an earlier test left skerry stopped on %s", node.Name)
			node.Up(t)
		}
	}
	f.WaitReady(t)
	return &f.site
}

// connect joins the home LAN to the internet.
func (s *site) connect(t *testing.T) {
	s.Router = s.Lab.Router(t, "router", s.Home, s.Internet, lab.PortPreservingNAT)
	s.Outside = s.Lab.Host(t, "outside", s.Internet)
	s.Outside.Serve(t, ":80")
	s.Router.ServeDNS(t, s.Home.Gateway()[0], map[string]lab.Addrs{"outside.test": s.Outside.Addrs()})
}

func (s *site) start(t *testing.T) {
	l := s.Lab
	s.Home = l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
	s.Internet = l.LAN(t, "203.0.113.0/24", "2001:db8::/64")
	s.connect(t)

	s.Cluster = lab.StartServer(t, l.Host(t, "server", s.Home), lab.Options{Config: dualStack + offline})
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

var longRun = flag.Bool("long", false, "also run the tests that `make test` has no time for")

func onlyInTheLongRun(t *testing.T) {
	t.Helper()
	if !*longRun && !*wholeMatrix {
		t.Skip("`make test-long` runs it")
	}
}

func TestMain(m *testing.M) {
	status := m.Run()
	for _, l := range []*lab.Lab{sharedFixture.Lab, plainFixture.Lab} {
		if l == nil {
			continue
		}
		if err := l.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "removing a shared lab:", err)
			status = 1
		}
	}
	os.Exit(status)
}

var recovery = flag.Bool("recovery", false, "run the long tests of loss and damage, as `make test-recovery` does")

// longRecoveryTest starts a test that is named TestRecovery..., and takes too long for `make test`.
func longRecoveryTest(t *testing.T) {
	t.Helper()
	if !*recovery {
		t.Skip("this runs in `make test-recovery`")
	}
	t.Parallel()
}

// step is a subtest that the later ones build on.
func step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

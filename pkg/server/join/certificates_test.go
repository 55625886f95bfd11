package join

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/joinapi"
	"skerry/tests/mutate"
)

func testServer() *Server {
	return &Server{
		Self:    joinapi.Server{Name: "server", Addrs: []netip.AddrPort{netip.MustParseAddrPort("192.168.1.10:6443")}},
		Cluster: config.Cluster{Domain: "cluster.local", ServiceRanges: []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")}},
	}
}

func TestAKubeletCannotBeCertifiedAsTheAPI(t *testing.T) {
	s, password := testServer(), strings.Repeat("p", 32)
	for name, allowed := range map[string]bool{"agent": true, joinapi.ServerName: false, "kubernetes": false, "localhost": false, "A_b": false, "": false} {
		if _, err := s.check(joinapi.CertRequest{Node: name, Password: password}, caller{}); (err == nil) != allowed {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
	s.Cluster.APIAddrs = []netip.Addr{netip.MustParseAddr("192.168.1.5")}
	asked := slices.Clone(s.Cluster.APIAddrs)
	for _, text := range []string{"127.0.0.1", "::1", "10.43.0.1", "::ffff:10.43.0.1", "192.168.1.10", "192.168.1.100", "192.168.1.11"} {
		asked = append(asked, netip.MustParseAddr(text))
	}
	for node, want := range map[string][]netip.Addr{"agent": asked[7:], "server": asked[5:]} {
		if got := s.certifiable(joinapi.CertRequest{Node: node, Addrs: asked}, []string{"api.test", "192.168.1.100"}); !slices.Equal(got, want) {
			t.Errorf("%s is certified for %v", node, got)
		}
	}
}

func TestACertificateRenewsOnlyItsOwnNode(t *testing.T) {
	for name, allowed := range map[string]bool{"agent": true, "other": false} {
		if _, err := testServer().check(joinapi.CertRequest{Node: name, Password: strings.Repeat("p", 32)}, caller{onlyNode: "agent"}); (err == nil) != allowed {
			t.Errorf("requesting certificates for %s gave %v", name, err)
		}
	}
}

func TestANewNodeGetsNoServersName(t *testing.T) {
	s := testServer()
	s.Shared.Set(Shared{Servers: []joinapi.Server{{Name: "agentless"}}})
	for name, allowed := range map[string]bool{"agent": true, "server": false, "agentless": false, "api.test": false} {
		if err := s.checkNewName(name, []string{"API.test"}, false); (err == nil) != allowed {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
	if err := s.checkNewName("server", nil, true); err != nil {
		t.Errorf("the server's own node: %v", err)
	}
}

func FuzzACertificateRequest(f *testing.F) {
	mutate.Add(f,
		`{"node": "agent", "password": "0123456789abcdef", "addrs": ["::ffff:10.43.0.1", "fe80::1%x", ""], "requests": {"reader": "AAAA"}}`,
		`{"node": "kubernetes", "password": "0123456789abcdef"}`,
	)
	f.Fuzz(func(t *testing.T, body string) {
		var request joinapi.CertRequest
		s := testServer()
		if json.Unmarshal([]byte(body), &request) != nil {
			return
		}
		if _, err := s.check(request, caller{}); err == nil && slices.Contains(APINames(s.Cluster), strings.ToLower(request.Node)) {
			t.Errorf("the name %q is taken", request.Node)
		}
		for _, addr := range s.certifiable(request, nil) {
			if addr = addr.Unmap(); addr == s.Cluster.APIServiceAddr() || addr == s.Self.Addrs[0].Addr() && request.Node != s.Self.Name {
				t.Errorf("%s is certified", addr)
			}
		}
	})
}

func TestAServersNodeMayAskAnotherServer(t *testing.T) {
	s := testServer()
	s.Shared.Set(Shared{Servers: []joinapi.Server{{Name: "other", Addrs: []netip.AddrPort{netip.MustParseAddrPort("192.168.1.11:6443")}}}})
	for asker, own := range map[string]bool{
		"other ::ffff:192.168.1.11": true, "other 192.168.1.12": false, "other 127.0.0.1": false, "server 127.0.0.1": true, "server 192.168.1.11": false,
	} {
		if name, addr, _ := strings.Cut(asker, " "); s.isServerAt(name, netip.MustParseAddr(addr)) != own {
			t.Errorf("%s: want %t", asker, own)
		}
	}
}

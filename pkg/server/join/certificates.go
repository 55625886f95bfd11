package join

import (
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

const (
	nodeGroup   = "system:nodes"
	minPassword = 16
	maxAddrs    = 16
)

// APINames returns the names by which clients know every server of the cluster.
func APINames(cluster config.Cluster) []string {
	return []string{
		joinapi.ServerName, "localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"kubernetes.default.svc." + cluster.Domain,
	}
}

func (s *Server) issueCertificates(w http.ResponseWriter, r *http.Request, from caller) {
	var certRequest joinapi.CertRequest
	if err := json.NewDecoder(r.Body).Decode(&certRequest); err != nil {
		answer(w, http.StatusBadRequest, malformed(err))
		return
	}
	keys, err := s.check(certRequest, from)
	if err != nil {
		answer(w, http.StatusBadRequest, err)
		return
	}
	passwords := s.secrets.Load()
	if passwords == nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	var certs joinapi.Certificates
	sans, sansErr := s.SANs(r.Context())
	known, err := passwords.Knows(r.Context(), certRequest.Node)
	if err = errors.Join(err, sansErr); err == nil && !known && from.onlyNode == "" {
		caller, _ := netip.ParseAddrPort(r.RemoteAddr) // A TCP connection has one.
		err = s.checkNewName(certRequest.Node, sans, from.server && s.isServerAt(certRequest.Node, caller.Addr()))
	}
	if err == nil {
		err = passwords.Verify(r.Context(), certRequest.Node, certRequest.Password, from.token)
		if _, taken := health.As(err); taken && !from.server && s.isServer(certRequest.Node) {
			err = s.checkNewName(certRequest.Node, nil, false) // Freeing the name would not help.
		}
	}
	if err == nil {
		err = s.protect(r.Context(), certRequest)
	}
	if err == nil {
		certRequest.Addrs = s.certifiable(certRequest, sans)
		certs, err = s.sign(certRequest, keys)
	}
	reply(s, w, r, certs, err)
}

// check returns the keys to certify. Its error is always a health.Problem.
func (s *Server) check(e joinapi.CertRequest, from caller) (map[joinapi.Credential]crypto.PublicKey, error) {
	switch {
	case len(validation.IsDNS1123Subdomain(PasswordSecret(e.Node))) > 0:
		return nil, health.New(joinapi.BadCertRequest, "the node name %.64q is not a DNS name of at most 232 characters", e.Node).
			Fix("choose another with node-name")
	// A kubelet's certificate carries its node's name, and comes from the servers' own CA.
	case slices.Contains(APINames(s.Cluster), e.Node) && e.Node != s.Self.Name:
		return nil, health.New(joinapi.BadCertRequest, "the node name %q is one of the API's own names", e.Node).
			Fix("choose another with node-name")
	case from.onlyNode != "" && from.onlyNode != e.Node:
		return nil, health.New(joinapi.WrongToken, "this machine's certificate is for the node %s, not %s", from.onlyNode, e.Node).
			Fix("give the token to join under a new name, or set node-name: %s", from.onlyNode)
	case len(e.Password) < minPassword || len(e.Addrs) > maxAddrs:
		return nil, malformed(fmt.Errorf("it needs a password of %d characters and at most %d addresses", minPassword, maxAddrs))
	}
	if name := s.Shared.Get().Removed.Bars(HashPassword(e.Password)); name != "" {
		return nil, joinapi.HasBeenRemoved(name)
	}
	keys := map[joinapi.Credential]crypto.PublicKey{}
	for credential, request := range e.Requests {
		key, err := pki.RequestedKey(request)
		if err != nil {
			return nil, malformed(err)
		}
		keys[credential] = key
	}
	return keys, nil
}

// checkNewName keeps the names of servers, also those with no node, for the servers themselves.
func (s *Server) checkNewName(name string, sans []string, fromThatServer bool) error {
	if fromThatServer {
		return nil
	}
	if s.isServer(name) || slices.ContainsFunc(sans, func(san string) bool { return strings.EqualFold(san, name) }) {
		return health.New(joinapi.BadCertRequest, "the node name %q is a server's, or in its tls-san", name).Fix("choose another with node-name")
	}
	return nil
}

// isServerAt also knows the other servers, whose nodes ask here while their own is still starting.
func (s *Server) isServerAt(name string, caller netip.Addr) bool {
	if name == s.Self.Name {
		return caller.IsLoopback()
	}
	return slices.ContainsFunc(s.Shared.Get().Servers, func(server joinapi.Server) bool {
		return server.Name == name && slices.ContainsFunc(server.Addrs, func(at netip.AddrPort) bool { return at.Addr() == caller.Unmap() })
	})
}

func (s *Server) isServer(name string) bool {
	return name == s.Self.Name || slices.ContainsFunc(s.Shared.Get().Servers, func(server joinapi.Server) bool { return server.Name == name })
}

func (s *Server) sign(e joinapi.CertRequest, keys map[joinapi.Credential]crypto.PublicKey) (joinapi.Certificates, error) {
	certs, bundle := joinapi.Certificates{}, s.Shared.Get().Bundle
	for credential, key := range keys {
		ca, chain := bundle.Signing().Client, []byte(nil)
		var id pki.Identity
		switch credential {
		case joinapi.KubeletClient:
			id = pki.Identity{Name: pki.KubeletUserPrefix + e.Node, Groups: []string{nodeGroup}}
		case joinapi.KubeProxy:
			id = pki.Identity{Name: "system:kube-proxy"}
		case joinapi.Reader:
			id = pki.Identity{Name: pki.ReaderUserPrefix + e.Node, Groups: []string{"skerry:nodes"}}
		case joinapi.KubeletServing:
			chain = bundle.ServingChain()
			ca, id = bundle.Signing().Server, pki.Identity{Name: e.Node, DNSNames: []string{e.Node}, Addrs: e.Addrs}
		default:
			continue
		}
		if id.Lifetime = s.CertLifetime; credential != joinapi.KubeletServing {
			id.Groups = append(id.Groups, s.Shared.Get().Removed.Group(e.Node))
		}
		cert, err := ca.Sign(id, key, time.Now())
		if err != nil {
			return nil, err
		}
		certs[credential] = append(cert, chain...)
	}
	return certs, nil
}

// certifiable leaves out the addresses with which a kubelet could pose as the API.
func (s *Server) certifiable(e joinapi.CertRequest, sans []string) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(e.Addrs), func(addr netip.Addr) bool {
		addr = addr.Unmap().WithZone("")
		holders := slices.DeleteFunc(append([]joinapi.Server{s.Self}, s.Shared.Get().Servers...), func(server joinapi.Server) bool {
			return !slices.ContainsFunc(server.Addrs, func(own netip.AddrPort) bool { return own.Addr() == addr })
		})
		ofAnother := len(holders) > 0 && !slices.ContainsFunc(holders, func(server joinapi.Server) bool { return server.Name == e.Node })
		isSAN := !s.isServer(e.Node) && slices.ContainsFunc(sans, func(san string) bool {
			named, err := netip.ParseAddr(san)
			return err == nil && named.Unmap() == addr
		})
		floats := slices.Contains(s.Cluster.APIAddrs, addr) || slices.Contains(s.Shared.Get().Settings.APIAddrs, addr)
		return !addr.IsValid() || addr.IsLoopback() || addr == s.Cluster.APIServiceAddr() || floats || ofAnother || isSAN
	})
}

func malformed(err error) health.Problem {
	return health.New(joinapi.BadCertRequest, "the server cannot use this node's request: %v", err).
		Fix("run a release of skerry that is no newer than the server's")
}

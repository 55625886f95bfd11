// Package join serves the join API: the cluster's authority and settings, and certificates for
// nodes that hold the token.
package join

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/network/tunnel"
	"skerry/pkg/pki"
)

const (
	readTimeout = 15 * time.Second
	idleTimeout = 2 * time.Minute
)

// Server is the join API of one server.
type Server struct {
	Self     joinapi.Server
	Cluster  config.Cluster
	Bundle   pki.Bundle
	Accepted []config.Secret // the passwords of the tokens
	// Tunnel takes over a request from the named node, whose certificate was verified.
	Tunnel func(w http.ResponseWriter, r *http.Request, node string)
	Log    *slog.Logger

	passwords atomic.Pointer[Passwords]
}

// Admit lets nodes enrol. Until the apiserver is up their passwords cannot be checked.
func (s *Server) Admit(passwords Passwords) { s.passwords.Store(&passwords) }

// Serve answers on listener, with the server's certificate, until listener is closed.
func (s *Server) Serve(listener net.Listener, serving pki.Pair) error {
	cert, err := tls.X509KeyPair(serving.Cert, serving.Key)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+joinapi.CAPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(s.Bundle.Server.Cert) })
	routes.HandleFunc("GET "+joinapi.PingPath, func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, joinapi.Pong{Server: s.Self.Name})
	})
	routes.HandleFunc("GET "+joinapi.SettingsPath, s.guarded(s.settings))
	routes.HandleFunc("POST "+joinapi.EnrolPath, s.guarded(s.enrol))
	routes.HandleFunc("GET "+joinapi.TunnelPath, s.tunnel)
	server := &http.Server{
		Handler:     http.MaxBytesHandler(routes, joinapi.MaxBody),
		ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: 16 << 10,
		ErrorLog: log.New(io.Discard, "", 0),
	}
	return server.Serve(tls.NewListener(tunnel.BatchingListener{Listener: listener}, &tls.Config{
		Certificates: []tls.Certificate{cert},
		NextProtos:   []string{"http/1.1"},
		MinVersion:   tls.VersionTLS13,
		// Checked by certifiedNode: an expired certificate must not lock out a node with a token.
		ClientAuth: tls.RequestClientCert,
	}))
}

// caller is who made a request: anyone with the token, or one node by its certificate.
type caller struct {
	onlyNode string
}

func (s *Server) guarded(handle func(http.ResponseWriter, *http.Request, caller)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, given := r.BasicAuth(); given {
			if slices.ContainsFunc(s.Accepted, func(accepted config.Secret) bool { return sameSecret(accepted.Reveal(), password) }) {
				handle(w, r, caller{})
				return
			}
		} else if node, ok := s.certifiedNode(r); ok {
			handle(w, r, caller{onlyNode: node})
			return
		}
		answer(w, http.StatusUnauthorized, health.New(joinapi.WrongToken, "the server does not accept this token").
			Fix("copy the token from server/token in the server's data directory"))
	}
}

func (s *Server) certifiedNode(r *http.Request) (string, bool) {
	if len(r.TLS.PeerCertificates) == 0 {
		return "", false
	}
	cert := r.TLS.PeerCertificates[0]
	name, isNode := strings.CutPrefix(cert.Subject.CommonName, nodeUserPrefix)
	return name, isNode && slices.Contains(cert.Subject.Organization, nodeGroup) && s.Bundle.Client.IssuedClient(cert)
}

func (s *Server) settings(w http.ResponseWriter, _ *http.Request, _ caller) {
	answer(w, http.StatusOK, joinapi.Settings{
		Cluster: s.Cluster, Servers: []joinapi.Server{s.Self}, ClientCA: s.Bundle.Client.Cert, GossipKey: s.Bundle.GossipKey,
	})
}

func (s *Server) tunnel(w http.ResponseWriter, r *http.Request) {
	node, ok := s.certifiedNode(r)
	if !ok {
		http.Error(w, "a tunnel needs a node's certificate", http.StatusUnauthorized)
		return
	}
	s.Tunnel(w, r, node)
}

func sameSecret(a, b string) bool {
	sumA, sumB := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(sumA[:], sumB[:]) == 1
}

func answer[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

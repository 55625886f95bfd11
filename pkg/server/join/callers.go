package join

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

var errUnknownCaller = health.New(joinapi.WrongToken, "the server does not accept this token, which may have expired or been replaced").
	Fix("copy the token from server/agent-token or server/token in the server's data directory")

// caller is who made a request: anyone with a token, or one node by its certificate.
type caller struct {
	onlyNode string
	// server says that the token is the cluster's own, and not one for agents.
	server bool
}

func (s *Server) guarded(handle func(http.ResponseWriter, *http.Request, caller)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from, err := s.identify(r)
		switch {
		case err == nil:
			handle(w, r, from)
		case errors.Is(err, errUnknownCaller):
			answer(w, http.StatusUnauthorized, errUnknownCaller)
		case errors.Is(err, joinapi.ErrTooManyFailures):
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
}

// identify falls back on the certificate: a node outlives the token that it joined with.
func (s *Server) identify(r *http.Request) (caller, error) {
	node, current, certified := s.certifiedNode(r)
	err := error(errUnknownCaller)
	if _, password, given := r.BasicAuth(); given {
		from := originOf(r.RemoteAddr)
		if certified {
			from = origin{node: node}
		}
		var holder caller
		if holder, err = s.checkToken(r.Context(), from, config.Secret(password)); err == nil {
			return holder, nil
		}
	}
	switch secrets := s.secrets.Load(); {
	case !certified:
		return caller{}, err
	case current:
		return caller{onlyNode: node}, nil
	case secrets == nil:
		return caller{}, joinapi.ErrStarting
	default:
		// A node that was off past its certificate's end comes back, unless it was deleted meanwhile.
		known, lookupErr := secrets.Knows(r.Context(), node)
		if known || lookupErr != nil {
			return caller{onlyNode: node}, lookupErr
		}
		return caller{}, err
	}
}

func (s *Server) checkToken(ctx context.Context, from origin, password config.Secret) (caller, error) {
	refund, allowed := s.failures.charge(from, time.Now())
	if !allowed {
		return caller{}, joinapi.ErrTooManyFailures
	}
	holder, err := s.holderOf(ctx, password)
	if !errors.Is(err, errUnknownCaller) {
		refund()
	}
	return holder, err
}

func (s *Server) holderOf(ctx context.Context, password config.Secret) (caller, error) {
	shared := s.Shared.Get()
	is := func(accepted config.Secret) bool {
		return accepted != "" && sameSecret(accepted.Reveal(), password.Reveal())
	}
	if is(shared.Password) || is(shared.AgentPassword) {
		return caller{server: is(shared.Password)}, nil
	}
	id, secret, expiring := pki.SplitBootstrap(password)
	if !expiring {
		return caller{}, errUnknownCaller
	}
	secrets := s.secrets.Load()
	if secrets == nil {
		return caller{}, joinapi.ErrStarting
	}
	accepted, err := Tokens(*secrets).accepts(ctx, id, secret)
	if err == nil && !accepted {
		err = errUnknownCaller
	}
	return caller{}, err
}

// certifiedNode returns the node whose certificate the caller holds, and whether that is still current.
func (s *Server) certifiedNode(r *http.Request) (name string, current, certified bool) {
	if len(r.TLS.PeerCertificates) == 0 {
		return "", false, false
	}
	cert := r.TLS.PeerCertificates[0]
	name, isNode := strings.CutPrefix(cert.Subject.CommonName, nodeUserPrefix)
	if !isNode || !slices.Contains(cert.Subject.Organization, nodeGroup) {
		return "", false, false
	}
	current = s.Bundle.Client.IssuedClient(cert)
	return name, current, current || s.Bundle.Client.OnceIssuedClient(cert)
}

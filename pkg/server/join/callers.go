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
	Fix("copy it again from the server's data directory: server/agent-token for an agent")

// caller is who made a request: anyone with a token, or one node by its certificate.
type caller struct {
	onlyNode string
	// server says that the token is the cluster's own, and not one for agents.
	server bool
	token  TokenName
}

func (s *Server) guarded(handle func(http.ResponseWriter, *http.Request, caller)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if from, err := s.identify(r); err != nil {
			turnAway(w, err)
		} else {
			handle(w, r, from)
		}
	}
}

func turnAway(w http.ResponseWriter, err error) {
	switch rejection, rejected := health.As(err); {
	case rejected:
		answer(w, http.StatusUnauthorized, rejection)
	case errors.Is(err, joinapi.ErrTooManyFailures):
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// identify falls back on the certificate: a node outlives the token that it joined with.
func (s *Server) identify(r *http.Request) (caller, error) {
	node, current, certified := s.certifiedNode(r)
	err := error(errUnknownCaller)
	_, password, given := r.BasicAuth()
	if given {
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
	case s.wasRemoved(r) && given && len(s.Shared.Get().Removed[node].Barred) == 0: // It has been readmitted.
		return caller{}, err
	case s.wasRemoved(r):
		return caller{}, joinapi.HasBeenRemoved(node)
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

func (s *Server) checkToken(ctx context.Context, from origin, password config.Secret) (holder caller, err error) {
	err = s.limitGuesses(from, func() (err error) {
		holder, err = s.holderOf(ctx, password)
		return err
	})
	return holder, err
}

// limitGuesses runs check, unless it has failed too often for this origin.
func (s *Server) limitGuesses(from origin, check func() error) error {
	refund, allowed := s.failures.charge(from, time.Now())
	if !allowed {
		return joinapi.ErrTooManyFailures
	}
	err := check()
	if !errors.Is(err, errUnknownCaller) {
		refund()
	}
	return err
}

func (s *Server) holderOf(ctx context.Context, password config.Secret) (caller, error) {
	shared := s.Shared.Get()
	is := func(accepted config.Secret) bool {
		return accepted != "" && sameSecret(accepted.Reveal(), password.Reveal())
	}
	if is(shared.Password) {
		return caller{server: true, token: ServerToken}, nil
	} else if is(shared.AgentPassword) {
		return caller{token: AgentToken}, nil
	}
	id, _, _ := pki.SplitBootstrap(password)
	expiring, err := s.expiringPassword(ctx, id)
	if err == nil && !is(expiring) {
		err = errUnknownCaller
	}
	return caller{token: TokenName(id)}, err
}

// expiringPassword returns that of the valid token with this ID, or "".
func (s *Server) expiringPassword(ctx context.Context, id string) (config.Secret, error) {
	switch secrets := s.secrets.Load(); {
	case id == "":
		return "", nil
	case secrets == nil:
		return "", joinapi.ErrStarting
	default:
		return Tokens(*secrets).password(ctx, id)
	}
}

// certifiedNode returns the node whose certificate the caller holds, and whether that is still current.
func (s *Server) certifiedNode(r *http.Request) (name string, current, certified bool) {
	if len(r.TLS.PeerCertificates) == 0 {
		return "", false, false
	}
	cert := r.TLS.PeerCertificates[0]
	name, isNode := strings.CutPrefix(cert.Subject.CommonName, pki.KubeletUserPrefix)
	if !isNode || !slices.Contains(cert.Subject.Organization, nodeGroup) {
		return "", false, false
	}
	ca := s.Shared.Get().Bundle.Trusted().Client
	current = ca.IssuedClient(cert)
	return name, current, current || ca.OnceIssuedClient(cert)
}

// wasRemoved is for a caller that has a node's certificate.
func (s *Server) wasRemoved(r *http.Request) bool {
	subject := r.TLS.PeerCertificates[0].Subject
	return s.Shared.Get().Removed.Ends(subject.CommonName, subject.Organization)
}

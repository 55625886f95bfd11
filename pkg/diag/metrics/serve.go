// Package metrics serves a node's Prometheus metrics to whoever the cluster lets read /metrics.
package metrics

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/nodeapi"
)

const (
	path = "/metrics"
	// remembered is how long the API's verdict on a caller is cached.
	remembered = 10 * time.Second
	timeout    = 5 * time.Second
	retry      = 5 * time.Second
)

// Options are what Serve needs.
type Options struct {
	Bind netip.Addr // invalid means every address
	Port uint16
	// The certificate is read for each connection, so that a renewal needs no restart.
	CertFile, KeyFile, ClientCAFile string
	// API may review tokens and access.
	API      *rest.Config
	Source   Source
	Problems *health.Tracker
}

// Source returns the node's status. It waits for the API no longer than ctx lasts.
type Source func(ctx context.Context) nodeapi.Status

// Serve answers until ctx ends. While it cannot, that is an active problem.
func Serve(ctx context.Context, o Options) error {
	for ; ctx.Err() == nil; lifecycle.Sleep(ctx, retry) {
		if err := o.serve(ctx); ctx.Err() == nil {
			o.Problems.Set("metrics", health.New("metrics-unserved", "supervisor-metrics cannot be served: %v", err).
				Fix("free the port, or choose another with supervisor-metrics-port; skerry keeps trying"))
		}
	}
	return nil
}

func (o Options) serve(ctx context.Context) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{o.Source})
	guarded, err := o.guard(promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	if err != nil {
		return err
	}
	var host string
	if o.Bind.IsValid() {
		host = o.Bind.String()
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(o.Port))))
	if err != nil {
		return err
	}
	o.Problems.Set("metrics")
	routes := http.NewServeMux()
	routes.Handle("GET "+path, guarded)
	server := &http.Server{Handler: routes, ReadTimeout: timeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS12, ClientAuth: tls.RequestClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
			return &cert, err
		},
	}))
}

// guard admits a token or a client certificate as the kubelet does: the apiserver decides.
func (o Options) guard(next http.Handler) (http.Handler, error) {
	client, err := kubernetes.NewForConfig(o.API)
	if err != nil {
		return nil, err
	}
	ca, err := dynamiccertificates.NewDynamicCAContentFromFile("clients", o.ClientCAFile)
	if err != nil {
		return nil, err
	}
	once := &wait.Backoff{Steps: 1}
	identity, _, err := authenticatorfactory.DelegatingAuthenticatorConfig{
		TokenAccessReviewClient: client.AuthenticationV1(), TokenAccessReviewTimeout: timeout,
		ClientCertificateCAContentProvider: ca, CacheTTL: remembered, WebhookRetryBackoff: once,
	}.New()
	if err != nil {
		return nil, err
	}
	access, err := authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: client.AuthorizationV1(), AllowCacheTTL: remembered, DenyCacheTTL: remembered, WebhookRetryBackoff: once,
	}.New()
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, known, _ := identity.AuthenticateRequest(r) // After an error the caller is not known.
		if !known {
			http.Error(w, "send a bearer token or a client certificate of this cluster", http.StatusUnauthorized)
			return
		}
		switch decision, _, err := access.Authorize(r.Context(), authorizer.AttributesRecord{User: caller.User, Verb: "get", Path: path}); {
		case decision == authorizer.DecisionAllow:
			next.ServeHTTP(w, r)
		case err != nil:
			http.Error(w, "the apiserver cannot be asked who may read this", http.StatusServiceUnavailable)
		default:
			http.Error(w, "this needs a ClusterRole that may get the nonResourceURL "+path, http.StatusForbidden)
		}
	}), nil
}

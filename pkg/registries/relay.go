package registries

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry/pkg/config"
)

const (
	apiRoot   = "/v2"
	tokenRoot = "/token/"
	keyHeader = "X-Skerry-Relay"
	// timeout is under the 30 s that containerd waits for an answer, so that it learns the cause.
	timeout = 25 * time.Second
)

var (
	pullPath    = regexp.MustCompile(`^` + apiRoot + `/(.+)(/(?:manifests|blobs|referrers)/\w[^/]*)$`)
	bearerRealm = regexp.MustCompile(`(?i)^\s*Bearer\s(?:.*?[\s,])?realm=("[^"]*"|[^\s,]+)`)
)

// relay stands in for one endpoint on loopback, and renames the repositories that are asked for.
// It holds no password: containerd logs in through it.
type relay struct {
	addr string
	// key is in the hosts file, which only root can read. Without it, any local user could
	// borrow the client certificate.
	key string

	endpoint config.Endpoint
	rules    []rule
	client   *http.Client
	server   *http.Server

	mu sync.Mutex
	// realms holds, by repository, where the endpoint last said that tokens come from.
	realms map[string]*url.URL
}

type rule struct {
	pattern     *regexp.Regexp
	replacement string
}

func startRelay(endpoint config.Endpoint, rewrites []config.Rewrite, trust config.RegistryTLS) (*relay, error) {
	tlsConfig, err := trust.Load()
	if err != nil {
		return nil, err
	}
	r := &relay{key: rand.Text(), endpoint: endpoint, realms: map[string]*url.URL{}}
	for _, rewrite := range rewrites {
		pattern, err := regexp.Compile(rewrite.Pattern)
		if err != nil {
			return nil, err
		}
		r.rules = append(r.rules, rule{pattern, rewrite.Replacement})
	}
	r.client = &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableCompression: true,
		DialContext:         (&net.Dialer{Timeout: timeout}).DialContext,
		TLSHandshakeTimeout: timeout, ResponseHeaderTimeout: timeout, IdleConnTimeout: timeout,
	}}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r.addr, r.server = listener.Addr().String(), &http.Server{Handler: r, ReadHeaderTimeout: timeout, IdleTimeout: 2 * timeout}
	go func() { _ = r.server.Serve(listener) }() // It retries what can pass, and ends with Close.
	return r, nil
}

// rename applies the first rule that matches. The result cannot climb out of the endpoint's root.
func (r *relay) rename(repository string) string {
	if i := slices.IndexFunc(r.rules, func(c rule) bool { return c.pattern.MatchString(repository) }); i >= 0 {
		repository = r.rules[i].pattern.ReplaceAllString(repository, r.rules[i].replacement)
	}
	return path.Clean("/" + repository)[1:]
}

func (r *relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	pull := pullPath.FindStringSubmatch(req.URL.Path)
	switch repository, wantsToken := strings.CutPrefix(req.URL.Path, tokenRoot); {
	case subtle.ConstantTimeCompare([]byte(req.Header.Get(keyHeader)), []byte(r.key)) != 1:
		http.Error(w, "this port serves skerry's containerd alone", http.StatusForbidden)
	case wantsToken:
		r.serveToken(w, req, repository)
	case pull != nil && (req.Method == http.MethodGet || req.Method == http.MethodHead):
		target := r.endpoint.URL()
		target.Path, target.RawQuery = target.Path+"/"+r.rename(pull[1])+pull[2], req.URL.RawQuery
		r.forward(w, req, target, func(resp *http.Response) error { r.adoptChallenges(resp, pull[1]); return nil })
	default:
		http.Error(w, "only pulls are relayed", http.StatusMethodNotAllowed)
	}
}

// adoptChallenges sends containerd to the relay for its token, since it would ask for the old
// name, and would not trust the endpoint's CA.
func (r *relay) adoptChallenges(resp *http.Response, repository string) {
	if resp.Request.URL.Host != r.endpoint.Host {
		// containerd would give the endpoint's password to whichever host a redirect led to.
		resp.Header.Del("WWW-Authenticate")
	}
	challenges := resp.Header.Values("WWW-Authenticate")
	for i, challenge := range challenges {
		at := bearerRealm.FindStringSubmatchIndex(challenge)
		if at == nil {
			continue
		}
		if realm, err := url.Parse(strings.Trim(challenge[at[2]:at[3]], `"`)); err == nil {
			r.mu.Lock()
			r.realms[repository] = realm
			r.mu.Unlock()
			own := url.URL{Scheme: "http", Host: r.addr, Path: tokenRoot + repository}
			challenges[i] = challenge[:at[2]] + `"` + own.String() + `"` + challenge[at[3]:]
		}
	}
}

// serveToken passes on either form of a token request: a GET, or OAuth's POST.
func (r *relay) serveToken(w http.ResponseWriter, req *http.Request, repository string) {
	r.mu.Lock()
	realm := r.realms[repository]
	r.mu.Unlock()
	if err := req.ParseForm(); err != nil || realm == nil {
		http.Error(w, "the endpoint has asked for no token", http.StatusBadRequest)
		return
	}
	var scopes []string
	for scope := range strings.FieldsSeq(strings.Join(req.Form["scope"], " ")) {
		if actions, old := strings.CutPrefix(scope, "repository:"+repository+":"); old {
			scope = "repository:" + r.rename(repository) + ":" + actions
		}
		if !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	target, form := *realm, req.Form
	req = req.Clone(req.Context())
	if req.Method == http.MethodPost {
		form.Set("scope", strings.Join(scopes, " "))
		body := form.Encode()
		req.Body, req.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	} else {
		form["scope"] = scopes
		query := realm.Query()
		maps.Copy(query, form)
		target.RawQuery = query.Encode()
	}
	r.forward(w, req, &target, nil)
}

func (r *relay) forward(w http.ResponseWriter, req *http.Request, target *url.URL, adjust func(*http.Response) error) {
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host, p.Out.RequestURI = target, "", ""
			p.Out.Header.Del(keyHeader)
		},
		Transport:      followRedirects{r.client},
		ModifyResponse: adjust,
		ErrorHandler:   func(w http.ResponseWriter, _ *http.Request, err error) { explain(w, target.Host, err) },
	}
	proxy.ServeHTTP(w, req)
}

// followRedirects fetches blobs from a registry's storage under the same TLS settings.
type followRedirects struct{ client *http.Client }

func (f followRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	return f.client.Do(req)
}

// explain puts the cause in the status line, the one part of the answer to a HEAD that containerd
// shows in a pod's events.
func explain(w http.ResponseWriter, host string, err error) {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // A redirect's URL may be signed.
	}
	conn, _, hijackErr := http.NewResponseController(w).Hijack()
	if hijackErr != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer func() { _ = conn.Close() }()
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 502 Bad Gateway %.400q\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", host+": "+err.Error())
}

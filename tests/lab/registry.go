package lab

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Handle serves HTTP on a port of the host until the lab closes, over TLS unless settings is nil.
func (h *Host) Handle(t T, port int, settings *tls.Config, handler http.Handler) {
	t.Helper()
	var listener net.Listener
	must(t, h.Net().Do(func() (err error) {
		listener, err = net.Listen("tcp", ":"+strconv.Itoa(port))
		return err
	}))
	if settings != nil {
		listener = tls.NewListener(listener, settings)
	}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	h.lab.onClose(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // It ends with the lab.
}

// Registry is an http.Handler that serves the lab's image under any tag of some repositories. Each
// repository's image has a configuration of its own, so that every pull fetches a blob.
type Registry struct {
	Repositories []string
	// With a User, the registry wants this login: with each request, or for one repository's token.
	User, Password string
	Tokens         bool

	mu    sync.Mutex
	blobs map[string][]byte
}

var registryPath = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs)/([^/]+)$`)

func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	parts := registryPath.FindStringSubmatch(req.URL.Path)
	switch digest, stored := strings.CutPrefix(req.URL.Path, "/storage/"); {
	case stored:
		r.mu.Lock()
		blob := r.blobs[digest]
		r.mu.Unlock()
		serveContent(w, "application/octet-stream", blob)
	case req.URL.Path == "/token":
		r.serveToken(w, req)
	case parts == nil || !slices.Contains(r.Repositories, parts[1]):
		http.NotFound(w, req)
	case r.Tokens && req.Header.Get("Authorization") != "Bearer repository:"+parts[1]+":pull":
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service="lab",scope="repository:%s:pull"`, req.Host, parts[1]))
		w.WriteHeader(http.StatusUnauthorized)
	case !r.Tokens && !r.admits(req):
		w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		w.WriteHeader(http.StatusUnauthorized)
	case parts[2] == "blobs":
		http.Redirect(w, req, "/storage/"+parts[3], http.StatusTemporaryRedirect)
	default:
		serveContent(w, "application/vnd.oci.image.manifest.v1+json", r.manifest(parts[1]))
	}
}

func (r *Registry) admits(req *http.Request) bool {
	user, password, basic := req.BasicAuth()
	if !basic {
		user, password = req.PostFormValue("username"), req.PostFormValue("password")
	}
	return r.User == "" || (user == r.User && password == r.Password)
}

// serveToken gives a token that is its scope, and so is of no use if more than one was asked for.
func (r *Registry) serveToken(w http.ResponseWriter, req *http.Request) {
	if req.ParseForm() != nil || !r.admits(req) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_, _ = fmt.Fprintf(w, `{"access_token": %q}`, strings.Join(req.Form["scope"], " "))
}

func (r *Registry) manifest(repository string) []byte {
	layer, _ := imageLayer() // NewNode has reported any error.
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "author": %q, "config": {"Env": ["PATH=/bin"], "Cmd": ["probe", "serve"]},
		"rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, repository, digestOf(layer))
	return fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": %s, "layers": [%s]}`,
		r.store("config.v1+json", config), r.store("layer.v1.tar", layer))
}

// store keeps a blob, and returns its descriptor.
func (r *Registry) store(kind string, blob []byte) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.blobs == nil {
		r.blobs = map[string][]byte{}
	}
	digest := digestOf(blob)
	r.blobs[digest] = blob
	return fmt.Sprintf(`{"mediaType": "application/vnd.oci.image.%s", "digest": %q, "size": %d}`, kind, digest, len(blob))
}

func digestOf(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func serveContent(w http.ResponseWriter, mediaType string, content []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	w.Header().Set("Docker-Content-Digest", digestOf(content))
	_, _ = w.Write(content) // The client sees a failure.
}

package helm

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"skerry/pkg/helmtask"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/registry"
	repo "helm.sh/helm/v4/pkg/repo/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"
)

const maxDownload = 128 << 20

// source fetches a chart.
type source struct {
	helmtask.Source
	// services is nil where no host names one.
	services *services
}

// fetch returns the chart's archive. It never takes a name for a path on the server, as the helm
// command would.
func (s source) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, helmtask.FetchTimeout)
	defer cancel()
	switch origin := s.Origin(); {
	case origin == helmtask.Inline:
		archive, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s.Content), ""))
		if err != nil {
			return nil, fmt.Errorf("chartContent is not base64: %w", err)
		}
		return archive, nil
	case origin == helmtask.Static:
		return s.readStatic(strings.TrimPrefix(s.Chart, helmtask.StaticPrefix))
	case origin == helmtask.Registry:
		return s.pull(s.Chart)
	case origin == helmtask.Archive:
		return s.get(ctx, s.Chart, s.Chart)
	case s.Chart != "" && registry.IsOCI(s.Repo):
		return s.pull(strings.TrimSuffix(s.Repo, "/") + "/" + s.Chart)
	case s.Chart != "" && helmtask.IsHTTP(s.Repo):
		return s.fromRepository(ctx)
	}
	return nil, errors.New("no chart is named: give chartContent, or chart as an https:// or oci:// address, or chart and repo")
}

// checkNotStale rejects a chart that is older than the release's, as from another server's copy of a file
// or a mirror that lags, unless the source asks for it.
func (s source) checkNotStale(fetched, installed *chartv2.Metadata) error {
	version, err := utilversion.ParseSemantic(fetched.Version)
	before, beforeErr := utilversion.ParseSemantic(installed.Version)
	older := err == nil && beforeErr == nil && fetched.Name == installed.Name && version.LessThan(before)
	asked := s.Content != "" || strings.Contains(s.Chart, fetched.Version) || strings.Contains(s.Chart, "@sha256:") ||
		chartutil.IsCompatibleRange(s.Version, fetched.Version)
	if !older || asked {
		return nil
	}
	return fmt.Errorf("the chart has version %[1]s, and the release already has %[2]s; "+
		"provide the later chart, or set version: %[1]s to go back", fetched.Version, installed.Version)
}

func (s source) readStatic(name string) ([]byte, error) {
	file, err := os.OpenInRoot(s.StaticDir, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	return readLimited(file)
}

func (s source) fromRepository(ctx context.Context) ([]byte, error) {
	address, err := repo.ResolveReferenceURL(s.Repo, "index.yaml")
	if err != nil {
		return nil, errors.New("repo is not a valid address")
	}
	text, err := s.get(ctx, address, s.Repo)
	if err != nil {
		return nil, err
	}
	var index repo.IndexFile
	if err := yaml.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("the repository's index.yaml is not a chart index: %w", err)
	}
	index.Entries = map[string]repo.ChartVersions{s.Chart: slices.DeleteFunc(index.Entries[s.Chart], func(v *repo.ChartVersion) bool {
		return v == nil || v.Metadata == nil || len(v.URLs) == 0
	})}
	index.SortEntries()
	found, err := index.Get(s.Chart, s.Version)
	if err != nil {
		return nil, fmt.Errorf("the repository has no chart %q in version %q", s.Chart, cmp.Or(s.Version, "*"))
	}
	if address, err = repo.ResolveReferenceURL(s.Repo, found.URLs[0]); err != nil {
		return nil, errors.New("the repository gives no valid address for the chart")
	}
	if registry.IsOCI(address) {
		if s.Version = found.Version; !s.PassCredentials {
			s.User, s.Password = "", ""
		}
		return s.pull(address)
	}
	return s.get(ctx, address, s.Repo)
}

// get sends the login only to the scheme, host and port of home, also across redirects.
func (s source) get(ctx context.Context, address, home string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	homeURL, homeErr := url.Parse(home)
	if err != nil || homeErr != nil {
		return nil, errors.New("the chart's address is not a valid URL") // The parser's words would show a password in it.
	}
	transport, err := s.transport()
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		if s.User+s.Password != "" && (s.PassCredentials || r.URL.Scheme == homeURL.Scheme && r.URL.Host == homeURL.Host) {
			r = r.Clone(ctx)
			r.SetBasicAuth(s.User, s.Password)
		}
		return transport.RoundTrip(r)
	})}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", request.URL.Redacted(), response.Status)
	}
	return readLimited(response.Body)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (s source) transport() (*http.Transport, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// Some servers label an archive as compressed in transit, and it would arrive unpacked.
	transport.DisableCompression, transport.ResponseHeaderTimeout = true, time.Minute
	transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: s.Insecure}
	if s.services != nil {
		s.services.divert(transport)
	}
	if len(s.CA) == 0 {
		return transport, nil
	}
	// The host's CAs stay: a private index may point at public archives.
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	if !pool.AppendCertsFromPEM(s.CA) {
		return nil, errors.New("repoCA and repoCAConfigMap hold no PEM certificate")
	}
	transport.TLSClientConfig.RootCAs = pool
	return transport, nil
}

func readLimited(from io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(from, maxDownload+1))
	if len(content) > maxDownload {
		return nil, fmt.Errorf("the download is over %d MiB", maxDownload>>20)
	}
	return content, err
}

package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// Names with a meaning of their own in registries.yaml.
const (
	// AnyRegistry names the entry for registries that have none.
	AnyRegistry = "*"
	// DockerHub is what images call the registry that answers at DockerHubHost.
	DockerHub     = "docker.io"
	DockerHubHost = "registry-1.docker.io"
)

// Registries is the checked content of registries.yaml.
type Registries struct {
	// Mirrors is keyed by the registry that an image's name begins with.
	Mirrors map[string]Mirror
	// Configs is keyed by the host that is dialled, as RegistryHost gives it.
	Configs map[string]RegistryConfig
}

// Mirror says where a registry's images are looked for first.
type Mirror struct {
	Endpoints []Endpoint
	Rewrites  []Rewrite
}

// Endpoint is the root of a registry's API.
type Endpoint struct{ Scheme, Host, Path string }

// URL returns the root, with no final slash.
func (e Endpoint) URL() *url.URL { return &url.URL{Scheme: e.Scheme, Host: e.Host, Path: e.Path} }

// Rewrite renames the repositories that match a regular expression.
type Rewrite struct{ Pattern, Replacement string }

// RegistryConfig is how one host is logged in to and trusted.
type RegistryConfig struct {
	Auth RegistryAuth
	TLS  RegistryTLS
}

// RegistryAuth holds a user and a password, or else a token.
type RegistryAuth struct {
	Username                string
	Password, IdentityToken Secret
}

// RegistryTLS names files by their absolute paths.
type RegistryTLS struct {
	CAFile, CertFile, KeyFile string
	SkipVerify                bool
}

// RegistryHost returns the host at which a registry answers.
func RegistryHost(registry string) string {
	if registry == DockerHub {
		return DockerHubHost
	}
	return registry
}

// Load reads the files. The CA is trusted beside the host's own.
func (t RegistryTLS) Load() (*tls.Config, error) {
	loaded := &tls.Config{InsecureSkipVerify: t.SkipVerify}
	if t.CAFile != "" {
		ca, err := readLimited(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", withoutPath(err))
		}
		if loaded.RootCAs, err = x509.SystemCertPool(); err != nil {
			loaded.RootCAs = x509.NewCertPool()
		}
		if !loaded.RootCAs.AppendCertsFromPEM(ca) {
			return nil, errors.New("ca_file holds no certificate")
		}
	}
	if t.CertFile != "" {
		cert, err := readLimited(t.CertFile)
		if err != nil {
			return nil, fmt.Errorf("cert_file: %w", withoutPath(err))
		}
		key, err := readLimited(t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("key_file: %w", withoutPath(err))
		}
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file are no pair: %w", err)
		}
		loaded.Certificates = []tls.Certificate{pair}
	}
	return loaded, nil
}

// withoutPath drops a file's name, in whose place a key may have been pasted.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

var hostAndPort = regexp.MustCompile(`^(\w(?:[\w.-]*\w)?|\[[0-9A-Fa-f:.]+\])(?::(\d+))?$`)

// checkRegistryName also makes the name safe as that of a directory.
func checkRegistryName(name string) error {
	match := hostAndPort.FindStringSubmatch(name)
	switch {
	case strings.Contains(name, "://"):
		return errors.New("write the host and port alone, without https:// or a path")
	case strings.Contains(name, "*"):
		return errors.New(`name each registry in full; only "*" alone stands for all`)
	case match == nil || len(name) > 250 || strings.HasPrefix(name, "_"):
		return errors.New("write a host or host:port, such as registry.example.com:5000, with an IPv6 address in brackets")
	}
	if literal, bracketed := strings.CutPrefix(match[1], "["); bracketed {
		if addr, err := netip.ParseAddr(strings.TrimSuffix(literal, "]")); err != nil || !addr.Is6() {
			return errors.New("put only an IPv6 address in brackets")
		}
	}
	if _, err := parsePort(match[2]); match[2] != "" && err != nil {
		return errors.New("write a port from 1 to 65535")
	}
	return nil
}

func parseEndpoint(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "@") {
		return Endpoint{}, errors.New("take the user and the password out of the URL, and put them under configs")
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || strings.ContainsAny(text, "?#, ") || checkRegistryName(u.Host) != nil || strings.HasSuffix(u.Host, ":") {
		return Endpoint{}, errors.New("write one URL an item, such as https://mirror.example.com:5000")
	}
	u.Host = strings.ToLower(u.Host)
	e := Endpoint{Scheme: u.Scheme, Host: RegistryHost(u.Host), Path: path.Clean("/" + u.Path)}
	if e.Path == "/" {
		e.Path = "/v2"
	}
	addr, _ := netip.ParseAddr(u.Hostname()) // A name is no loopback address.
	switch local := u.Hostname() == "localhost" || addr.IsLoopback(); {
	case e.Scheme == "" && local && u.Port() != "" && u.Port() != "443":
		e.Scheme = "http"
	case e.Scheme == "":
		e.Scheme = "https"
	case e.Scheme != "http" && e.Scheme != "https":
		return Endpoint{}, errors.New("begin the URL with https:// or http://")
	}
	return e, nil
}

var (
	groupReference = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)
	repositoryText = regexp.MustCompile(`^[\w./-]*$`)
)

func (r Rewrite) check() error {
	pattern, err := regexp.Compile(r.Pattern)
	if err != nil || r.Pattern == "" || len(r.Pattern) > maxPattern {
		return fmt.Errorf(`write a regular expression of at most %d bytes as the key, such as "^library/(.*)"`, maxPattern)
	}
	// Go would put nothing in place of a group that is not there.
	for _, reference := range groupReference.FindAllStringSubmatch(r.Replacement, -1) {
		name := reference[1] + reference[2]
		if n, err := strconv.Atoi(name); (err != nil || n > pattern.NumSubexp()) && pattern.SubexpIndex(name) < 0 {
			return errors.New("refer only to groups that the expression has, and write ${1} where a letter, digit or _ follows")
		}
	}
	if !repositoryText.MatchString(groupReference.ReplaceAllString(r.Replacement, "")) {
		return errors.New(`write the new repository alone, with no port or tag and with $1 for a group, such as "mirror/$1"`)
	}
	return nil
}

// parseSocket returns the path of a CRI endpoint.
func parseSocket(text string) (string, error) {
	// The kernel's limit for the address of a socket.
	const longest = 107
	socket := strings.TrimPrefix(text, "unix://")
	if !path.IsAbs(socket) || len(socket) > longest || strings.ContainsAny(socket, "?#%") {
		return "", fmt.Errorf("write the path of a socket, such as unix:///run/containerd/containerd.sock, in at most %d bytes and without ?, # or %%", longest)
	}
	return path.Clean(socket), nil
}

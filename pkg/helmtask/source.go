package helmtask

import (
	"strings"

	"github.com/Masterminds/semver/v3"
)

// StaticPrefix begins the address of a file in Source.StaticDir.
const StaticPrefix = "https://%{KUBERNETES_API}%/static/"

// Source is where a chart comes from.
type Source struct {
	// Content is a base64 archive, and beats the rest.
	Content              string
	Chart, Repo, Version string
	// StaticDir holds what k3s serves under /static/.
	StaticDir string

	CA                  []byte
	Insecure, PlainHTTP bool
	User, Password      string
	// PassCredentials sends the login to other hosts than the one that the user named.
	PassCredentials bool
	DockerConfig    []byte
}

// Cluster lets a chart's address name a Service, as it could in a pod.
type Cluster struct {
	Domain string
	// Egress is the socket through which the apiserver reaches pods.
	Egress string
}

// IsHTTP tells an address from a name.
func IsHTTP(address string) bool {
	return strings.HasPrefix(address, "https://") || strings.HasPrefix(address, "http://")
}

// Origin is a kind of place that a chart comes from, in words.
type Origin string

// The origins, in the order in which they beat each other.
const (
	Inline     Origin = "chartContent"
	Static     Origin = "a file in server/static"
	Registry   Origin = "the oci:// address in chart"
	Archive    Origin = "the archive's address in chart"
	Repository Origin = "a repository"
)

// Origin says where the chart is fetched.
func (s Source) Origin() Origin {
	switch {
	case s.Content != "":
		return Inline
	case strings.HasPrefix(s.Chart, StaticPrefix):
		return Static
	case strings.HasPrefix(s.Chart, "oci://"):
		return Registry
	case IsHTTP(s.Chart):
		return Archive
	}
	return Repository
}

// Admits reports whether the source's version, or range of them, takes a chart that is named as in an Outcome.
func (s Source) Admits(chart string) bool {
	wanted, invalid := semver.NewConstraint(s.Version)
	// A name and a version may both have dashes.
	for version, found := chart, true; found; _, version, found = strings.Cut(version, "-") {
		if parsed, err := semver.NewVersion(version); err == nil && invalid == nil && wanted.Check(parsed) {
			return true
		}
	}
	return s.Version == ""
}

package helm

import (
	"strings"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/registry"
)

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
	case strings.HasPrefix(s.Chart, staticPrefix):
		return Static
	case registry.IsOCI(s.Chart):
		return Registry
	case isHTTP(s.Chart):
		return Archive
	}
	return Repository
}

// Admits reports whether the source's version, or range of them, takes a chart that is named as in an Outcome.
func (s Source) Admits(chart string) bool {
	// A name and a version may both have dashes.
	for version, found := chart, true; found; _, version, found = strings.Cut(version, "-") {
		if chartutil.IsCompatibleRange(s.Version, version) {
			return true
		}
	}
	return s.Version == ""
}

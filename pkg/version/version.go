// Package version reports which release this binary is. The build stamps it into Kubernetes's own
// version package, so that skerry and the components inside it always agree.
package version

import "k8s.io/component-base/version"

// String returns the release, such as v1.37.3+skerry.1.
func String() string { return version.Get().GitVersion }

// Commit returns the short form of the commit that was built, or "unknown".
func Commit() string {
	const short = 8
	if commit := version.Get().GitCommit; len(commit) >= short {
		return commit[:short]
	}
	return "unknown"
}

// Build returns the release and the commit, which together tell two builds apart.
func Build() string { return String() + " (" + Commit() + ")" }

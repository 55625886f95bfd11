// Package manifests holds the Kubernetes objects that every cluster starts with, as templates.
package manifests

import "embed"

// Files holds the templates.
//
//go:embed *.yaml
var Files embed.FS

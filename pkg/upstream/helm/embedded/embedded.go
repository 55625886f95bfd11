// Package embedded holds the standard CRDs of the Gateway API. The build puts them here, from its Go module.
package embedded

import (
	"embed"
	"io/fs"
	"strings"
)

// Files has them as gateway-api-VERSION.zst.
//
//go:embed *
var Files embed.FS

// GatewayAPI names their file, and so the release that this binary carries.
func GatewayAPI() string {
	files, _ := fs.Glob(Files, "*.zst") // The pattern is valid.
	return strings.Join(files, "")
}

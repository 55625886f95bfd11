package ignored

import (
	"crypto/sha256"
	"maps"
	"os"
	"slices"
	"strings"

	"skerry/pkg/health"
)

// RestartCode is that of a change to something that skerry reads only when it starts.
const RestartCode health.Code = "restart-needed"

// maxFileSize is that of the largest file that skerry takes as configuration.
const maxFileSize = 1 << 20

// Read returns the content of a plain file of at most 1 MiB, and never waits for a pipe.
func Read(path string) ([]byte, bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, false
	}
	content, err := os.ReadFile(path)
	return content, err == nil
}

// Versions holds a digest of each of some files, by path.
type Versions map[string][sha256.Size]byte

// ReadVersions leaves out the files that cannot be read.
func ReadVersions(paths []string) Versions {
	versions := Versions{}
	for _, path := range paths {
		if content, ok := Read(path); ok {
			versions[path] = sha256.Sum256(content)
		}
	}
	return versions
}

// Changes reports the files that were added, changed or removed.
func (v Versions) Changes(now Versions) []health.Problem {
	all := maps.Clone(v)
	maps.Copy(all, now)
	changed := Where(slices.Sorted(maps.Keys(all)), func(path string) bool { return v[path] != now[path] })
	return NeedsRestart(strings.Join(changed, ", "))
}

// NeedsRestart reports a change to what, unless that is empty.
func NeedsRestart(what string) []health.Problem {
	if what == "" {
		return nil
	}
	return []health.Problem{health.New(RestartCode,
		"a change to %s is not in effect: skerry reads that when it starts", what).
		Fix("restart skerry, which leaves pods running")}
}

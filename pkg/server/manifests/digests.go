package manifests

import (
	"crypto/sha256"
	"fmt"
	"path"

	"skerry/pkg/config"
)

// Digester tells what a directory holds, for a comparison with another server's. It reads a file only when that
// has changed.
type Digester struct {
	Directory Directory

	known map[string]digested
}

type digested struct {
	stamp  stamp
	digest string
}

// Digests returns one for each file that counts, by its name. Comments and layout make no difference. A digest lets
// its reader test guesses at a password in the file.
func (d *Digester) Digests(off []config.Component) map[string]string {
	found, _ := d.Directory.list() // What cannot be listed would not be applied either.
	digests, known := map[string]string{}, map[string]digested{}
	for name := range found.skipped {
		digests[name+skipSuffix] = "present"
	}
	for name, stamp := range found.files {
		if disabled(name, off) || found.skipped[path.Base(name)] {
			continue
		}
		file, seen := d.known[name]
		if !seen || file.stamp != stamp {
			file = d.digest(name)
		}
		digests[name], known[name] = file.digest, file
	}
	d.known = known
	return digests
}

func (d *Digester) digest(name string) digested {
	content, after, err := d.Directory.read(name)
	if err != nil {
		return digested{digest: "unreadable"}
	}
	if v, err := newVersion(content); err == nil {
		return digested{after, v.digest}
	}
	return digested{after, fmt.Sprintf("%x", sha256.Sum256(content))}
}

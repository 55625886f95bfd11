package nodeapi

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"skerry/pkg/pki"
)

// Certificate is one of the node's certificates.
type Certificate struct {
	// File is relative to the data directory.
	File    string    `json:"file"`
	Expires time.Time `json:"expires"`
}

// Certificates reads those in the data directory, the first to expire first.
func (n Status) Certificates() []Certificate {
	all := []Certificate{}
	note := func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Ext(path) != ".crt" {
			return nil
		}
		content, _ := os.ReadFile(path) // One that cannot be read does not parse, and has no date to list.
		if cert, err := pki.ParseCert(content); err == nil {
			file, _ := filepath.Rel(string(n.DataDir), path) // The walk began inside it.
			all = append(all, Certificate{File: file, Expires: cert.NotAfter})
		}
		return nil
	}
	for _, dir := range []string{n.DataDir.Agent("pki"), n.DataDir.Server("tls")} {
		_ = filepath.WalkDir(dir, note) // note never fails.
	}
	slices.SortStableFunc(all, func(a, b Certificate) int { return a.Expires.Compare(b.Expires) })
	return all
}

// Datastore is the part of the cluster's data that is on this machine.
type Datastore struct {
	Kind  string `json:"kind"` // SQLite, etcd or external
	Bytes int64  `json:"bytes"`
}

// Datastore measures a server's database with its journal, and without its backups. It is nil on an agent.
func (n Status) Datastore() *Datastore {
	if !n.Plan.Server {
		return nil
	}
	for _, store := range []struct {
		kind  string
		files []string
	}{
		{"etcd", []string{"etcd/member/snap/db"}},
		{"SQLite", []string{"state.db", "state.db-wal"}},
	} {
		found := Datastore{Kind: store.kind}
		for _, file := range store.files {
			if info, err := os.Stat(n.DataDir.Server("db", file)); err == nil {
				found.Bytes += info.Size()
			}
		}
		if found.Bytes > 0 {
			return &found
		}
	}
	return &Datastore{Kind: "external"}
}

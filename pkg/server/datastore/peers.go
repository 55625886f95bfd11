package datastore

import (
	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
	"skerry/pkg/upstream/storage"
)

// PeersName is the file under server/ with a server's Peers. It lies outside db/, whose loss it must outlive.
const PeersName = "etcd-servers.json"

// Peers is what a server on embedded etcd remembers of the others. Its JSON form is a stored format.
type Peers struct {
	// Generation is the newest that it has heard of.
	Generation joinapi.Generation `json:"generation"`
	Servers    []joinapi.Server   `json:"servers,omitempty"`
	// Former are servers of an earlier generation that have not joined this one.
	Former []joinapi.Server `json:"former,omitempty"`
}

// ReadPeers returns no Peers for a file that is missing or damaged, which a running member writes again.
func ReadPeers(dir datadir.Dir) Peers {
	peers, err := atomicfile.ReadJSON[Peers](dir.Server(PeersName))
	if err != nil {
		return Peers{}
	}
	return peers
}

// Save stores p, if it has changed.
func (p Peers) Save(dir datadir.Dir) error { return atomicfile.WriteJSON(dir.Server(PeersName), p) }

// lostEtcd reports whether the server has run embedded etcd, and nothing else since.
func lostEtcd(dir datadir.Dir) bool {
	return !HasSQLite(dir) && (exists(dir.Server(PeersName)) || exists(dir.Server("db", EtcdName, "member")))
}

// etcdRevision returns the newest revision of embedded etcd that the stopped server knows of.
func etcdRevision(dir datadir.Dir) int64 {
	stopped, _ := storage.InspectEtcd(dir.Server("db", EtcdName)) // It may be damaged, or not there.
	return max(stopped.Revision, ReadPeers(dir).Generation.Revision)
}

// BundleRevision returns the revision at which the CA bundle was written.
func (r *Records) BundleRevision() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bundleRevision
}

package datastore

import (
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/pki"
)

// Trust is a server's own copy of whom the cluster has shut out, so that no restore lets them back in. Its JSON form is
// a stored format.
type Trust struct {
	// Bundle has no keyring, since a restore needs the snapshot's.
	Bundle   pki.Bundle       `json:"bundle"`
	Password string           `json:"password"`
	Removed  pki.RemovedNodes `json:"removed,omitempty"`
}

func trustFile(dir datadir.Dir) string { return dir.Server("cred", "trust.json") }

// KeepTrust writes the copy, unless the cluster has never replaced its CAs or removed a node.
func KeepTrust(dir datadir.Dir, cluster Cluster) error {
	if cluster.Bundle.Rotation.ID == "" && len(cluster.Removed) == 0 {
		return nil
	}
	cluster.Bundle.Keyring = pki.Keyring{}
	return atomicfile.WriteJSON(trustFile(dir), Trust{cluster.Bundle, cluster.Token.Password.Reveal(), cluster.Removed})
}

// KeptTrust returns the copy if it is of the same cluster as bundle, and otherwise the zero Trust. It fails if there
// should be one that cannot be read.
func KeptTrust(dir datadir.Dir, bundle pki.Bundle) (Trust, error) {
	const remedy = "start this server once, which writes it again, or copy it from another server; " +
		"if neither can be done, delete %s, and the snapshot's CAs and removed nodes are trusted again"
	kept, err := atomicfile.ReadJSON[Trust](trustFile(dir))
	switch epoch := ReadyFor(dir); {
	case exists(trustFile(dir)) && (err != nil || kept.Bundle.Client.Cert == nil):
		return Trust{}, health.New("trust-lost", "%s is damaged, and says whom the cluster has shut out", trustFile(dir)).Fix(remedy, "it")
	case !exists(trustFile(dir)) && epoch != "" && epoch != bundle.Rotation.Epoch():
		return Trust{}, health.New("trust-lost", "this server has had other CAs than the snapshot, and their copy %s is missing", trustFile(dir)).
			Fix(remedy, EpochFile(dir))
	case kept.Bundle.Client.Cert == nil || kept.Bundle.ClusterID() != bundle.ClusterID():
		return Trust{}, nil
	}
	return kept, nil
}

// NextClusterID returns the ClusterID that a rotation under way leads to, or "".
func NextClusterID(dir datadir.Dir) string {
	kept, err := atomicfile.ReadJSON[Trust](trustFile(dir))
	if next := kept.Bundle.Rotation.Next.Server.Cert; err == nil && next != nil {
		return pki.HashCA(next)
	}
	return ""
}

// Token returns the full token that goes with the bundle.
func (t Trust) Token() pki.Token {
	return FullToken(t.Bundle, pki.Token{Password: config.Secret(t.Password)})
}

// Package lastrun tells from a data directory what its node ran as, so that a host's new name or a
// missing network does not change the node's defaults.
package lastrun

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"skerry/pkg/agent/bootstrap"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/pki"
)

// Read returns what the node in dataDir last ran as. What is missing or unreadable is left empty.
func Read(dataDir string, role config.Role) config.LastRun {
	dir := datadir.Dir(dataDir)
	joined, copied := bootstrap.NodeName(dir)
	if !atomicfile.Exists(dir.Server("token")) && ServerName(dir) == "" || role == config.RoleAgent {
		if copied { // A clone under a host name of its own is a new node.
			return config.LastRun{}
		}
		return config.LastRun{NodeName: joined}
	}
	// A server's data is the server, on whichever machine it lies.
	last := config.LastRun{NodeName: cmp.Or(ServerName(dir), joined, certifiedName(dir)), SettingsFile: SettingsFile(dir)}
	if settings, cached := bootstrap.Cached(dir); cached {
		last.PodRange = settings.Cluster.PodRanges[0]
	}
	return last
}

// Exists reports whether a node has run in dir.
func Exists(dir datadir.Dir) bool {
	return atomicfile.Exists(dir.Server("token")) || atomicfile.Exists(bootstrap.Proof(dir))
}

// SettingsFile holds the cluster-wide keys that the last restore has brought back.
func SettingsFile(dir datadir.Dir) string { return dir.Server("restored-settings.yaml") }

func serverNameFile(dir datadir.Dir) string { return dir.Server("node-name") }

// ServerName returns the name that the cluster has accepted for the server in dir, or "".
func ServerName(dir datadir.Dir) string {
	content, err := os.ReadFile(serverNameFile(dir))
	name, whole := strings.CutSuffix(string(content), "\n")
	if err != nil || !whole {
		return ""
	}
	return name
}

// SetServerName records the server's name.
func SetServerName(dir datadir.Dir, name string) error {
	return atomicfile.Write(serverNameFile(dir), []byte(name+"\n"), 0o644)
}

// Restored notes that the server's cluster was replaced. A name that was given for the restore holds
// from now on; otherwise the new cluster has accepted none yet.
func Restored(dir datadir.Dir, node config.Node) error {
	if node.NameSource == config.NameGiven {
		return SetServerName(dir, node.Name)
	}
	return atomicfile.Remove(serverNameFile(dir))
}

// certifiedName finds the name of a server that has no record of it: in the API's certificate it
// follows the full name of the kubernetes Service.
func certifiedName(dir datadir.Dir) string {
	content, readErr := os.ReadFile(pki.Directory(dir.Server("tls")).CertFile("serving-kube-apiserver"))
	cert, err := pki.ParseCert(content)
	if readErr != nil || err != nil {
		return ""
	}
	names := cert.DNSNames
	i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "kubernetes.default.svc.") })
	if i < 0 || i+1 == len(names) {
		return ""
	}
	return names[i+1]
}

// DataDir prefers the directory that was last in use, which a flag may have named.
func DataDir() datadir.Dir {
	if running, err := os.Readlink(datadir.RunningLink); err == nil {
		return datadir.Dir(running)
	}
	return datadir.Dir(config.DataDirOnly(os.Getenv))
}

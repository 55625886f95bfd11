package install

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"skerry/pkg/datadir"
	"skerry/pkg/registries"
)

// The tables below hold patterns, one a word. They name what skerry writes one by one, because the
// user may have a directory called data, logs or server of their own. What they do not name stays.

// datastoreFiles are the local datastores, in the data directory.
const datastoreFiles = `
	server/db/state.db server/db/state.db-wal server/db/state.db-journal server/db/state.db-shm server/db/state.db-revision
	server/db/etcd/member server/db/etcd/authority.json server/db/etcd/peer.crt server/db/etcd/peer-ca.crt
	server/db/etcd/removed server/db/etcd/behind server/db/etcd/rotate`

// serverFiles are the rest of what makes a machine its cluster's server. The token is the last to go.
const serverFiles = `
	server/db/before-upgrade/state.db* server/db/draft server/db/reset-done server/releases/roll-* server/releases/v1.*
	server/tls/server-ca.* server/tls/client-ca.* server/tls/request-header-ca.* server/tls/service.key
	server/tls/serving-kube-apiserver.* server/tls/serving-localhost.* server/tls/client-kube-*.*
	server/tls/client-auth-proxy.* server/tls/client-admin.* server/tls/client-controller.* server/tls/rotate
	server/tls/client-manifests.* server/tls/signing-*-ca.* server/cred/service-account-keys.pem server/ca-epoch
	server/cred/kube-controller-manager.kubeconfig server/cred/kube-scheduler.kubeconfig
	server/cred/encryption-config.json server/etc/egress-selector-config.yaml
	server/etcd-servers.json server/node-name server/restored-settings.yaml server/version.json server/agent-token server/node-token server/token`

// nodeFiles are what a node makes anew when it joins.
const nodeFiles = `
	agent/containerd/io.containerd.* agent/containerd/tmpmounts agent/builtin-images/coredns.tar
	agent/pki/client-ca.crt agent/pki/client-kubelet.* agent/pki/serving-kubelet.* agent/pki/client-kube-proxy.*
	agent/pki/client-reader.* agent/pki/kubelet.kubeconfig agent/pki/kube-proxy.kubeconfig agent/pki/rotate
	agent/etc/containerd/config.toml agent/etc/cni/net.d/10-skerry.conflist
	agent/etc/kubelet.conf.d/10-kubelet-arg-* agent/etc/kubelet.conf
	agent/overlay/wireguard.key agent/overlay/tailscale.json agent/servicelb/holders.json agent/servicelb/limits.json
	agent/offline agent/nodes.json agent/network-policy.json agent/network-policy-pods.json
	agent/volumes.json agent/volume-dirs.json agent/bgp/skerry-bgp logs/bgp.log
	agent/credentials.json agent/cluster.json
	logs/control-plane.log logs/etcd.log logs/kubelet.log logs/containerd.log logs/last-containerd.log logs/libraries.log`

// volumeFiles are the directories of volumes.
const volumeFiles = `storage/pvc-*_*`

// keptFiles go only with --purge: the backups, and the places that skerry reads the user's files from.
const keptFiles = `
	server/db/snapshots server/db/replaced-* server/retired-tokens server/token` + setAsideMark + `*
	server/manifests server/static agent/images agent/pod-manifests
	agent/etc/kubelet.conf.d agent/etc/containerd/config.toml.d agent/etc/containerd/certs.d`

// emptyDirs are those that skerry makes, and that no pattern above leads through.
const emptyDirs = `
	server/db/snapshots server/manifests agent/images agent/pod-manifests agent/etc/containerd/certs.d data/cni`

// kubeletFiles lie under the root. The user's config.json and seccomp profiles are beside them, and
// Podman's results beside ours.
const kubeletFiles = `
	var/lib/kubelet/pods var/lib/kubelet/plugins var/lib/kubelet/plugins_registry var/lib/kubelet/device-plugins
	var/lib/kubelet/pod-resources var/lib/kubelet/pods-api var/lib/kubelet/checkpoints var/lib/kubelet/image_manager
	var/lib/kubelet/pki/kubelet* var/lib/kubelet/*_state
	var/log/pods/*_*_* var/log/containers/*_*_*.log var/lib/cni/results/cbr0-*`

const kubeletEmptyDirs = `
	var/lib/kubelet/pki var/lib/kubelet var/log/pods var/log/containers var/lib/cni/results var/lib/cni
	usr/libexec/kubernetes/kubelet-plugins/volume/exec usr/libexec/kubernetes/kubelet-plugins/volume
	usr/libexec/kubernetes/kubelet-plugins usr/libexec/kubernetes`

// find returns what the patterns match under root, with the unfinished, damaged and rotated copies of each.
func find(root, patterns string) (paths []string) {
	for pattern := range strings.FieldsSeq(patterns) {
		dir, name := path.Split(pattern)
		variants := []string{dir + "." + name + ".[0-9]*", pattern + ".damaged", pattern}
		if process, isLog := strings.CutSuffix(pattern, ".log"); isLog {
			variants = append(variants, process+"-????-??-??T??-??-??.???.log")
		}
		for _, variant := range variants {
			names, _ := fs.Glob(os.DirFS(root), variant) // the patterns are valid
			for _, name := range names {
				paths = append(paths, filepath.Join(root, name))
			}
		}
	}
	return paths
}

// unpackedFiles returns the programs under data/, and the links to them.
func unpackedFiles(dir datadir.Dir) []string {
	version := strings.Repeat("[0-9a-f]", 16)
	paths := find(string(dir), "data/"+version+".partial")
	for _, program := range find(string(dir), "data/"+version+"/containerd-shim-runc-v2") {
		paths = append(paths, filepath.Dir(program))
	}
	plugins, _ := fs.Glob(os.DirFS(dir.Payload("cni")), "*") // the pattern is valid
	for _, plugin := range plugins {
		if link := dir.Payload("cni", plugin); strings.HasSuffix(targetOf(link), "/data/current/"+plugin) {
			paths = append(paths, link)
		}
	}
	if current, _ := path.Match(version, targetOf(dir.Payload("current"))); current { // the pattern is valid
		paths = append(paths, dir.Payload(targetOf(dir.Payload("current"))), dir.Payload("current"))
	}
	return paths
}

func registryFiles(dir datadir.Dir) []string {
	paths, _ := registries.Written(dir.Agent("etc", "containerd", "certs.d")) // what cannot be read stays
	return paths
}

// ownDirs returns the directories that skerry may have made in dir, each before its parent, and dir last.
func ownDirs(dir datadir.Dir) []string {
	dirs := []string{string(dir)}
	add := func(name string) {
		for ; name != "."; name = path.Dir(name) {
			dirs = append(dirs, filepath.Join(string(dir), name))
		}
	}
	for pattern := range strings.FieldsSeq(datastoreFiles + serverFiles + nodeFiles + " " + volumeFiles) {
		add(path.Dir(pattern))
	}
	for name := range strings.FieldsSeq(emptyDirs) {
		add(name)
	}
	for _, file := range registryFiles(dir) {
		dirs = append(dirs, filepath.Dir(file))
	}
	slices.Sort(dirs)
	slices.Reverse(dirs)
	return slices.Compact(dirs)
}

// targetOf returns "" for what is not a link.
func targetOf(link string) string {
	target, _ := os.Readlink(link) // the empty target says it
	return target
}

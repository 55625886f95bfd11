package config

import "slices"

// Reasons and remedies that several of k3s's keys share.
var (
	noSplit = lack{
		reason:  "a skerry server runs the whole control plane",
		instead: "remove the key; to keep pods off the server, use node-taint or disable-agent",
	}
	onePort = lack{
		reason:  "skerry serves the API, joining and the tunnel on one port",
		instead: "remove the key, and use https-listen-port and bind-address",
	}
	noHelmJobs = lack{
		reason:  "skerry runs Helm itself, with no Jobs and no separate controller",
		instead: "remove the key", idle: true,
	}
	ownCloud = lack{
		reason:  "skerry itself gives Nodes their addresses and runs no separate cloud controller",
		instead: "remove the key, and use node-ip and node-external-ip", idle: true,
	}
	noDocker = lack{
		reason:  "skerry does not bundle cri-dockerd",
		instead: "remove the key; or run cri-dockerd, and name it in container-runtime-endpoint",
	}
	noMirrors = lack{
		reason:  "skerry neither serves images nor renames imported ones",
		instead: "remove the key, and name a mirror in registries.yaml or put image archives in the data directory's agent/images",
		idle:    true,
	}
)

func (l lack) unless(harmless ...string) lack {
	l.harmless = harmless
	return l
}

// off returns switches that are harmless while false.
func off(l lack, names ...string) []*key {
	return each(boolean, l.unless("false"), names...)
}

func each(s shape, l lack, names ...string) []*key {
	rows := make([]*key, len(names))
	for i, name := range names {
		rows[i] = lacking(name, s, l)
	}
	return rows
}

var lackingNodeKeys = slices.Concat(
	off(lack{reason: "skerry's runtime is built without an SELinux policy", instead: "write selinux: false to run pods unconfined"}, "selinux"),
	off(noDocker, "docker"),
	each(list, noMirrors, "airgap-extra-registry"),
	off(lack{reason: "skerry serves no profiles of its own", instead: "remove the key", idle: true}, "enable-pprof"),
	off(lack{reason: "skerry needs root", instead: "remove the key, and run it as root"}, "rootless"),
	off(lack{reason: "skerry bundles no iptables", instead: "remove the key; iptables-mode chooses among the host's", idle: true},
		"prefer-bundled-bin"),
	off(lack{reason: "a node always reaches the API through its local proxy", instead: "remove the key; lb-server-port moves the proxy"},
		"disable-apiserver-lb"),
)

var lackingServerKeys = forServers(slices.Concat(
	each(scalar, onePort.unless("0"), "supervisor-port", "apiserver-port"),
	each(scalar, onePort, "apiserver-bind-address"),
	each(boolean, lack{
		harmless: []string{"true"},
		reason:   "skerry never certifies a name just because a client asks for it", instead: "list the names in tls-san",
	}, "tls-san-security"),
	each(scalar, lack{
		harmless: []string{"kube-system"},
		reason:   "skerry's load balancer runs no pods", instead: "remove the key", idle: true,
	}, "servicelb-namespace"),
	[]*key{withEnv("KUBECONFIG_NAME", lacking("write-kubeconfig-name", scalar, lack{
		harmless: []string{"default"},
		reason:   "the kubeconfig's context is always named default", instead: "rename it in your copy with kubectl config rename-context",
		idle: true,
	}))},

	each(boolean, lack{harmless: []string{"true", "false"}, reason: "snapshots are always compressed", instead: "remove the key"}, "etcd-snapshot-compress"),
	each(scalar, lack{reason: "skerry lists snapshots when it is asked", instead: "remove the key", idle: true},
		"etcd-snapshot-reconcile-interval"),
	each(scalar, lack{reason: "a restore could not read settings that are in the cluster", instead: "set the other etcd-s3 keys"}, "etcd-s3-config-secret"),
	off(lack{reason: "kine listens on a socket that only root can open", instead: "remove the key", idle: true}, "kine-tls"),
	off(noSplit, "disable-apiserver", "disable-controller-manager", "disable-etcd"),

	each(list, ownCloud, "kube-cloud-controller-manager-arg", "kube-cloud-controller-arg"),
	each(list, noHelmJobs, "helm-controller-arg"),
	each(scalar, noHelmJobs, "helm-job-image"),
	off(noMirrors, "embedded-registry"),
))

func withEnv(suffix string, k *key) *key {
	k.env = suffix
	return k
}

// retired maps names that are no keys, but are often taken for one, to what replaces them.
var retired = map[string]string{
	"no-deploy":         "use disable",
	"cluster-secret":    "use token",
	"no-flannel":        "use flannel-backend: none",
	"disable-selinux":   "remove the key",
	"disable-traefik":   "use disable: traefik",
	"disable-servicelb": "use disable: servicelb",
	"url":               "use server",
	"server-url":        "use server",
	"config":            "a file cannot name another; put the other in the drop-in directory",
}

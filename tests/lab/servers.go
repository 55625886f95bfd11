package lab

import (
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/kubernetes"
)

// JoinServer starts `skerry server` on a host with the cluster's URL and token, and does not wait for it.
func (c *Cluster) JoinServer(t T, host *Host, options Options) *Node {
	t.Helper()
	server := NewNode(t, host, options, "server", "--server", c.URL, "--token", c.Token)
	server.Up(t)
	host.lab.update(func() { c.Nodes = append(c.Nodes, server) })
	return server
}

// Through returns the cluster as the admin of a server that has started sees it, with its kubeconfig
// as that is now.
func Through(t T, server *Node) *Cluster {
	t.Helper()
	c := &Cluster{
		Server: server, Nodes: []*Node{server}, URL: "https://" + server.Addrs().At(6443),
		Token:  strings.TrimSpace(server.ReadFile(t, DataDir+"/server/token")),
		Config: server.RESTConfig(t, server.ReadFile(t, Kubeconfig)),
	}
	client, err := kubernetes.NewForConfig(c.Config)
	must(t, err)
	c.Interface = client
	return c
}

// Crash is `kill -9` for skerry and all its children at once.
func (n *Node) Crash(t T) {
	t.Helper()
	for pid, line := range n.Processes() {
		if strings.HasPrefix(line, "skerry internal ") || strings.HasPrefix(line, "skerry/kubelet ") {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have ended.
		}
	}
	n.Skerry.Kill(t)
}

// TakeAddresses gives the link those of another host, which is gone.
func (nic *NIC) TakeAddresses(t T, addrs Addrs) {
	t.Helper()
	nic.changeAddrs(t, "delete", nic.Addrs)
	nic.Addrs = addrs
	nic.changeAddrs(t, "add", nic.Addrs)
	nic.addRoutes(t)
}

// InstallDatastores gives the host what scripts/fetch-datastores has fetched: PostgreSQL, MariaDB,
// sqlite3, strace, etcd and SeaweedFS.
func (h *Host) InstallDatastores(t T) {
	t.Helper()
	h.Run(t, "cd "+strconv.Quote(filepath.Join(Checkout(), ".build/lab/datastores"))+`
		ln -s "$PWD/weed" "$PWD/etcd" /usr/local/bin/
		for package in $(find debs -name '*.deb'); do dpkg-deb --extract "$package" /var/lib/unpacked; done
		[ ! -d /var/lib/unpacked/usr ] || cp -a /var/lib/unpacked/usr/. /usr/
		[ ! -d /var/lib/unpacked/lib ] || cp -a /var/lib/unpacked/lib/. /usr/lib/`)
}

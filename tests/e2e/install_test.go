package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/lab"
)

// hostState is all that an uninstall must leave as it found it. Empty iptables tables do nothing.
const hostState = `find /etc /opt /usr/local /usr/libexec /var/lib /var/log /run /sys/fs/cgroup/ -maxdepth 3 2>/dev/null |
		grep -E 'skerry|kube|cni|containerd|pods|ctl$|/ctr$' | grep -vE 'skerry-lab-|/\.kube' | sort
	cut -d' ' -f2 /proc/mounts | grep -vx /run/netns; ip -brief address; ip rule; ip -6 rule; ip route show table all
	nft list ruleset | grep -vE '^table ip6? (filter|nat|mangle) |chain [A-Z]+ |policy accept|^\s*}?$' || true
	cd /proc/sys; grep . net/ipv4/ip_forward net/ipv4/tcp_mtu_probing net/ipv6/conf/*/forwarding net/ipv6/conf/*/accept_ra kernel/panic vm/overcommit_memory
	ps -eo args | grep -E '^(skerry|/pause|/coredns|probe|\S*containerd)' || true`

const webService = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
	"spec": {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}`

// installation is a host with OpenRC, on which a user installs skerry with curl | sh.
type installation struct {
	host, client *lab.Host
	// neighbour joins as an agent, and is not upgraded.
	neighbour *lab.Host
	release   *lab.Release
	api       kubernetes.Interface
}

func (i *installation) install(variables, args string) (string, error) {
	// All hosts of all labs share /var/tmp, where another's installer would look like a leftover.
	script := "curl -gfsS " + i.release.URL + "/install.sh | TMPDIR=/var/log " + variables + " sh -s - " + args
	return i.host.Exec("sh", "-c", "exec 2>&1; "+script)
}

func (i *installation) mustInstall(t *testing.T, variables, args string, mentions ...string) {
	t.Helper()
	out, err := i.install(variables, args)
	if err != nil {
		t.Fatal(err)
	}
	mustMention(t, out, mentions...)
}

func TestAnInstallsLife(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24", "fd00:1::/64")
	i := &installation{host: l.Host(t, "server", home), client: l.Host(t, "client", home), neighbour: l.Host(t, "neighbour", home)}
	i.release = i.client.ServeRelease(t)
	i.host.BootOpenRC(t)
	before := i.host.Run(t, hostState)
	unchanged := func(t *testing.T) {
		after := i.host.Run(t, hostState)
		for _, line := range slices.Concat(strings.Split(before, "\n"), strings.Split(after, "\n")) {
			if was, is := strings.Contains(before, line+"\n"), strings.Contains(after, line+"\n"); was != is {
				t.Errorf("before %v, after %v: %s", was, is, line)
			}
		}
	}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"bad downloads and bad flags", i.rejections},
		{"change nothing", unchanged},
		{"an install serves a LoadBalancer", i.firstInstall},
		{"a rerun restarts only after a change", i.reruns},
		{"an upgrade that fails is undone", i.failedUpgrade},
		{"an upgrade under load fails no request", i.upgrade},
		{"killall stops pods on their own terms", i.killall},
		{"uninstall removes only what skerry wrote", i.uninstall},
		{"leave the host as it was", unchanged},
	} {
		if !t.Run(step.name, step.run) && i.api == nil {
			return
		}
	}
}

func (i *installation) rejections(t *testing.T) {
	script := i.release.Get("/install.sh")
	for _, cut := range []int{len(script) / 2, len(script) - 4, len(script) - 10} {
		if out, _ := i.host.ExecInput(string(script[:cut]), "sh", "-c", "sh 2>&1; true"); strings.Contains(out, "Downloading") { // Only the output counts.
			t.Errorf("the first %d bytes of install.sh did something: %s", cut, out)
		}
	}
	i.release.Publish("damaged", []byte("meant"))
	i.release.Put(i.release.Asset("damaged"), []byte("arrived"))
	// An xz that cannot unpack the download leads to the plain binary, which here only says that it has run.
	i.release.Publish("packed", []byte("#!/bin/sh\necho it is the plain one >&2; exit 1"))
	sums := i.release.Get("/packed/sha256sums.txt")
	i.release.Put("/packed/sha256sums.txt", fmt.Appendf(nil, "%s%s.xz\n", sums, strings.TrimSpace(string(sums))))
	i.release.Put(i.release.Asset("packed")+".xz", []byte("of a later xz"))
	i.host.Run(t, "mkdir /run/noexec; mount -t tmpfs -o noexec none /run/noexec")
	defer i.host.Run(t, "umount /run/noexec; rmdir /run/noexec")
	for _, c := range [][3]string{
		{"INSTALL_SKERRY_VERSION=packed", "", "cannot unpack(?s:.*)it is the plain one"},
		{"INSTALL_SKERRY_VERSION=packed TMPDIR=/run/noexec", "", "does not let programs run; set TMPDIR"},
		{"INSTALL_K3S_VERSION=damaged", "", "does not have its SHA-256"},
		{"INSTALL_SKERRY_VERSION=missing", "", "cannot download .*missing"},
		{"INSTALL_SKERRY_SOURCE=" + lab.Binary(), "--cluster-cidr nonsense", "cluster-cidr cannot be"},
		{"INSTALL_SKERRY_SOURCE=" + lab.Binary(), "--server https://192.168.1.99:6443", "no role"},
	} {
		_, err := i.install(c[0], c[1])
		mustMention(t, fmt.Sprint(err), c[2])
	}
}

func (i *installation) firstInstall(t *testing.T) {
	i.host.WriteFile(t, "/var/lib/elsewhere/agent/images/probe.tar", lab.ImageArchive(t, lab.Image))
	i.host.WriteFile(t, "/var/lib/elsewhere/agent/images/careful.tar", lab.StopSignalImage(t, carefulImage, "SIGUSR1"))
	i.host.Run(t, "mount --make-rprivate /; echo 'Defaults secure_path=/usr/sbin:/usr/bin' >/etc/sudoers")
	i.mustInstall(t, "K3S_TOKEN=0123456789 CONTAINERD_NOTE='a $b `c`' INSTALL_K3S_EXEC='--data-dir /var/lib/elsewhere'",
		"server --node-label a=b", "sudo does not search /usr/local/bin", "Kubernetes API", "server server is ready")
	mustMention(t, i.host.Run(t, "findmnt --noheadings --output PROPAGATION --target /var/lib/kubelet"), "^shared")
	mustMention(t, i.host.Run(t, "kubectl get nodes --show-labels; stat -c %a /etc/skerry/config.yaml.d/*; rc-update show"), " Ready .*a=b", "(?m)^600$", `skerry \|\s+default`)
	mustMention(t, i.host.Run(t, `tr '\0' '\n' </proc/$(pgrep -x containerd)/environ`), "(?m)^NOTE=a \\$b `c`$")
	if leaks := i.host.Run(t, "ps -eww e | grep '[0]123456789' || true; grep '[0]123456789' /etc/init.d/skerry /var/log/skerry.log || true"); leaks != "" {
		t.Errorf("the token shows: %s", leaks)
	}
	i.api = kubernetes.NewForConfigOrDie(i.host.RESTConfig(t, i.host.ReadFile(t, lab.Kubeconfig)))
	lab.Eventually(t, "the pod to be accepted", func() error {
		_, err := i.api.CoreV1().Pods("default").Create(t.Context(), lab.ProbePod("web", nil), metav1.CreateOptions{})
		return err
	})
	i.host.Run(t, "echo '"+webService+"' | kubectl create -f -; kubectl -n kube-system rollout status deployment coredns --timeout 2m")
	if answer := lab.Reach(t, i.client, "tcp", i.host.Addrs().At(80)); answer.Server != "web" {
		t.Errorf("the answer is %v", answer)
	}
}

func (i *installation) reruns(t *testing.T) {
	i.mustInstall(t, "", "", "was not restarted")
	i.host.WriteFile(t, lab.ConfigFile, "node-label: c=d\n")
	i.mustInstall(t, "", "", "server server is ready")
	mustMention(t, i.host.Run(t, "skerry config show"), `role +server`, `data-dir +/var/lib/elsewhere`, `node-label +a=b,c=d`)

	// The token's file may go, since the server has its own copy.
	i.host.WriteFile(t, "/var/lib/token", "0123456789")
	i.mustInstall(t, "", "--token-file /var/lib/token", "server server is ready")
	i.host.Run(t, "rm /var/lib/token; mkdir /var/lib/token; rc-service skerry restart")
	_, err := i.install("", "")
	mustMention(t, fmt.Sprint(err), "cannot read the token")
	i.host.Run(t, "rc-service skerry stop; rmdir /var/lib/token")
	i.mustInstall(t, "", "", "server server is ready")
	i.host.Run(t, "sed -i /^token-file/d /etc/skerry/config.yaml.d/*")
}

func (i *installation) failedUpgrade(t *testing.T) {
	i.release.Publish("next", i.release.NextBinary())
	_, err := i.install("INSTALL_SKERRY_VERSION=next", "--cluster-cidr 10.99.0.0/16")
	mustMention(t, fmt.Sprint(err), "the cluster is saved", "Put back the earlier binary, settings and database", "error: the node runs with .* again, because: .*cluster-cidr")
	mustMention(t, i.host.Run(t, "skerry version; skerry config show; kubectl get pod web"), `\+skerry\.1`, `cluster-cidr +10\.42\.`, "Running")
}

func (i *installation) upgrade(t *testing.T) {
	coreDNS := func() []corev1.Pod {
		pods, err := i.api.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return nil
		}
		return pods.Items
	}
	agent := lab.NewNode(t, i.neighbour, lab.Options{Config: "token: 0123456789\nnode-taint: old:NoSchedule"},
		"agent", "--server", "https://"+i.host.Addrs().At(6443))
	agent.Up(t)
	agent.WaitStarted(t)
	old, pid := coreDNS()[0].Name, i.host.PID(t, "probe serve")
	loads := []*lab.Process{
		i.client.Start(t, "sh", "-c", "while probe ask tcp "+i.host.Addrs().At(80)+"; do sleep 0.1; done"),
		i.host.Start(t, "sh", "-c", "while busybox nslookup -timeout=2 -type=a web.default.svc.cluster.local 10.43.0.10; do sleep 0.1; done"),
	}
	i.mustInstall(t, "INSTALL_SKERRY_VERSION=next", "", "the cluster is saved", `skerry\.2: starting`, "is ready")
	lab.Eventually(t, "the new CoreDNS alone", func() error {
		pods := coreDNS()
		return lab.Expect(len(pods) == 1 && pods[0].Name != old, "there are %d", len(pods))
	})
	for _, load := range loads {
		if out := load.Output(); !load.Running() || out == "" {
			t.Errorf("a request failed:\n%s", out[max(0, len(out)-500):])
		}
		load.Stop(t)
	}
	if now := i.host.PID(t, "probe serve"); now != pid {
		t.Error("the pod was restarted")
	}
	if _, err := i.api.CoreV1().Pods("default").Create(t.Context(), lab.ProbePod("on-old", agent), metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	mustMention(t, i.host.Run(t, `kubectl wait --for condition=Ready --timeout 2m pod/on-old; kubectl get nodes
		kubectl exec on-old -- probe ask tcp web:80`), `neighbour .*skerry\.1`, `server .*skerry\.2`, `"web"`)
}

func (i *installation) killall(t *testing.T) {
	startCarefulPods(t, i.host)
	mustMention(t, i.host.Run(t, "skerry killall; test -s /var/lib/elsewhere/server/db/state.db"),
		"(?s)stopping pod default/careful, which has up to 1m0s.*stopping pod kube-system/coredns")
	if _, err := i.client.Ask("tcp", i.host.Addrs().At(80)); err == nil {
		t.Error("after killall the Service still answers")
	}
	checkCarefulPods(t, i.host)
}

// usersFiles lie among skerry's own, on a disk that it shares.
var usersFiles = strings.Fields(`agent/disk/file agent/notes data/0123456789abcdef/blob data/cni/plugin data/photo
	logs/app.log neighbour server/db/dump.sql server/tls/site.key storage/video`)

func (i *installation) uninstall(t *testing.T) {
	const dir = "/var/lib/elsewhere/"
	own := slices.Concat(usersFiles, []string{"server/manifests/shop.yaml", "storage/pvc-1_default_db/rows"})
	i.host.Run(t, "cd "+dir+"; mkdir agent/disk; mount -t tmpfs disk agent/disk; echo {} >/var/lib/kubelet/config.json")
	for _, file := range own {
		i.host.WriteFile(t, dir+file, "mine")
	}
	i.host.Run(t, "cd "+dir+"; mv logs ../logs-elsewhere; ln -s ../logs-elsewhere logs")
	files := func() []string {
		return strings.Fields(i.host.Run(t, "cd "+dir+"; find -L . ! -type d | cut -c3- | LC_ALL=C sort"))
	}
	before := files()
	mustMention(t, i.host.Run(t, "skerry uninstall --dry-run"), "would remove "+dir+"server/db/state.db", "keeping "+dir+"neighbour")
	if after := files(); !slices.Equal(before, after) {
		t.Errorf("a dry run made %q of %q", after, before)
	}

	mustMention(t, i.host.Run(t, "cp /usr/local/bin/skerry /opt/copy; skerry uninstall; cat /var/lib/kubelet/config.json "+lab.ConfigFile),
		"keeping the volumes", "keeping the last snapshot", "skerry snapshot restore", "node-label: c=d")
	snapshots := 0
	left := slices.DeleteFunc(files(), func(file string) bool {
		if strings.HasPrefix(file, "server/db/snapshots/last-") {
			snapshots++
		}
		return strings.HasPrefix(file, "server/db/snapshots/")
	})
	want := slices.Sorted(slices.Values(append(own, "agent/images/careful.tar", "agent/images/probe.tar", "format", "server/retired-tokens")))
	if !slices.Equal(left, want) || snapshots != 2 {
		t.Errorf("beside %d files of a last snapshot, left are\n%q, want\n%q", snapshots, left, want)
	}

	i.host.Run(t, "/opt/copy uninstall --purge --data-dir "+dir+"; rm -r /opt/copy /var/lib/kubelet/config.json; rmdir /var/lib/kubelet")
	if left, want := files(), slices.Sorted(slices.Values(append(usersFiles, "format"))); !slices.Equal(left, want) {
		t.Errorf("after a purge, left are\n%q, want\n%q", left, want)
	}
	i.host.Run(t, "umount "+dir+"agent/disk; rm -r "+dir) // Only the user's files are left in it.
}

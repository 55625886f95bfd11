package e2e

import (
	"encoding/json"
	"errors"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"skerry/tests/lab"
)

const asNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups "

func TestConfigIsShownWithoutRootOrTheFilesAddresses(t *testing.T) {
	l := lab.New(t)
	host := l.Host(t, "laptop", l.LAN(t, "192.168.1.0/24"))
	host.WriteFile(t, lab.ConfigFile, "node-ip: 192.0.2.1\ntoken: 00123456\nwrite-kubeconfig-mode: 0644\ndisable: traefik\n")
	host.WriteFile(t, lab.ConfigFile+".d/more.yaml", "disable+: servicelb\nkubelet-arg: max-pods=200\nkube-apiserver-arg: audit-log-maxage=7\n")
	host.Run(t, "chmod -R a+rX /etc/skerry")
	const skerry = "K3S_SERVICE_CIDR=10.9.0.0/16 " + asNobody + "skerry config "
	mustMention(t, host.Run(t, skerry+"check"), "server configuration is valid")
	mustMention(t, host.Run(t, skerry+"show"), `node-ip +192.0.2.1 +/etc/skerry/config.yaml:1`, `service-cidr +10.9.0.0/16 +\$K3S_SERVICE_CIDR`)

	var shown map[string]any
	if err := json.Unmarshal([]byte(host.Run(t, skerry+"show -o json")), &shown); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]any{
		"token": "********", "write-kubeconfig-mode": "0644", "node-name": "laptop",
		"disable": []any{"traefik", "servicelb"}, "cluster-dns": []any{"10.9.0.10"}, "cluster-cidr": []any{"10.42.0.0/16"},
	} {
		if !reflect.DeepEqual(shown[name], want) {
			t.Errorf("%s is %v, want %v", name, shown[name], want)
		}
	}
}

func TestConfigOfAnIPv6OnlyHostHasIPv6Ranges(t *testing.T) {
	l := lab.New(t)
	shown := l.Host(t, "six", l.LAN(t, "fd00:1::/64")).Run(t, "skerry config show")
	mustMention(t, shown, `cluster-cidr +fd00:42::/56`, `cluster-dns +fd00:43::a`, `flannel-ipv6-masq +true`)
}

func TestConfigErrorsAreAllReportedAndStopAStart(t *testing.T) {
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, "192.168.1.0/24"))
	host.WriteFile(t, lab.ConfigFile, `kubelet-arg: protectKernelDefaults=true
token=24680
flanel-backend: vxlan
kube-proxy-arg: proxy-mod=ipvs
kube-apiserver-arg: secure-port=443
kube-controller-manager-arg: node-monitor-periode=2s
kube-scheduler-arg: profilling=false
disable-etcd: true
`)
	before := footprint(t, host)
	for _, command := range []string{"skerry config check", "skerry server"} {
		_, err := host.Exec(strings.Fields(command)...)
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
			t.Fatalf("%s: want exit status 1, got %v", command, err)
		}
		mustMention(t, err.Error(), `:1: .*protect-kernel-defaults`, `:2: .*colon`, `:3: .*flannel-backend`, `:4: .*proxy-mode`,
			`:5: .*https-listen-port`, `:6: .*node-monitor-period\?`, `:7: .*profiling`, `:8: disable-etcd`)
		if strings.Contains(err.Error(), "24680") {
			t.Errorf("%s prints the token: %v", command, err)
		}
	}
	if footprint(t, host) != before {
		t.Error("the host has changed")
	}
}

// Package release installs what `make release` wrote, and what a clone builds, as users would.
package release

import (
	"debug/elf"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/tests/lab"
)

// releaseURL is what scripts/test stamps into the release: the first host of the LAN.
const releaseURL = "http://192.168.1.10"

const dpkgStatus = "/var/lib/dpkg/status"

const webApp = `kubectl run web --image ` + lab.Image + ` --image-pull-policy Never --overrides '{"spec": {"nodeName": "%s"}}'
	kubectl expose pod web --type LoadBalancer --port 80 --target-port 8080`

func setting(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: run this through `make test-release`", name)
	}
	return value
}

// site is a LAN with a client that also serves the release.
type site struct {
	lab    *lab.Lab
	lan    *lab.LAN
	client *lab.Host
}

func newSite(t *testing.T) site {
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	client := l.Host(t, "client", lan)
	listener, files := client.Net().Listen(t, "tcp", ":80"), http.FileServer(http.Dir(setting(t, "SKERRY_RELEASE_DIR")))
	go func() { _ = http.Serve(listener, files) }() // It ends with the lab.
	return site{l, lan, client}
}

func (s site) freshHost(t *testing.T, name string) *lab.Host {
	host := s.lab.Host(t, name, s.lan)
	host.BootOpenRC(t)
	host.WriteFile(t, lab.DataDir+"/agent/images/probe.tar", lab.ImageArchive(t, lab.Image))
	return host
}

// mustServe runs a pod on one node, and calls its LoadBalancer Service through the server.
func (s site) mustServe(t *testing.T, server, node *lab.Host) {
	t.Helper()
	lab.Eventually(t, "the default service account", func() error {
		_, err := server.Exec("kubectl", "get", "serviceaccount", "default")
		return err
	})
	server.Run(t, strings.Replace(webApp, "%s", node.Name, 1))
	lab.Eventually(t, "the client's own address", func() error {
		answer, err := s.client.Ask("tcp", server.Addrs().At(80))
		return lab.Expect(err == nil && answer.Client == s.client.IP(), "%v, %v", answer, err)
	})
}

func TestBinariesAreStaticAndLicencesListed(t *testing.T) {
	dir := setting(t, "SKERRY_RELEASE_DIR") + "/v*/"
	only := func(name string) string {
		found, _ := filepath.Glob(dir + name) // The pattern is well formed.
		if len(found) != 1 {
			t.Fatalf("%s matches %v", dir+name, found)
		}
		return found[0]
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		binary, err := elf.Open(only("skerry-linux-" + arch))
		if err != nil {
			t.Fatal(err)
		}
		if binary.Machine != machine || binary.Section(".interp") != nil {
			t.Errorf("the %s binary is for %v, or is not static", arch, binary.Machine)
		}
		_ = binary.Close() // It was only read.
	}
	licences, _ := os.ReadFile(only("THIRD-PARTY-LICENSES.txt")) // An empty text fails the checks below.
	for _, part := range []string{"k8s.io/kubernetes", "github.com/opencontainers/runc", "github.com/coredns/coredns", "doc/libseccomp-dev"} {
		if !strings.Contains(string(licences), "==== "+part) {
			t.Errorf("the licence of %s is missing", part)
		}
	}
}

func TestTheReleaseInstallsWithCurlAndWithWget(t *testing.T) {
	s := newSite(t)
	server, agent := s.freshHost(t, "server"), s.freshHost(t, "agent")
	server.Run(t, "curl -fsS "+releaseURL+"/install.sh | sh")

	// A bare host: busybox's wget, no xz and no firewall tool. Its package manager has only nftables.
	agent.WriteFile(t, "/usr/local/bin/apt-get", "#!/bin/sh\n[ \"$*\" != '-qq install nftables' ] || mv /usr/nft /usr/sbin/\n")
	agent.Run(t, `chmod +x /usr/local/bin/apt-get; mv /usr/sbin/nft /usr/
		rm -f /usr/bin/curl /usr/bin/wget /usr/bin/xz /usr/sbin/ip*tables*; ln -s "$(command -v busybox)" /usr/bin/wget`)
	token := strings.TrimSpace(server.ReadFile(t, lab.DataDir+"/server/agent-token"))
	agent.Run(t, "wget -qO- "+releaseURL+"/install.sh | K3S_URL=https://"+server.Addrs().At(6443)+" K3S_TOKEN="+token+" sh")
	s.mustServe(t, server, agent)
}

func TestACloneInstalls(t *testing.T) {
	s := newSite(t)
	// The lab has no network, so the build uses this machine's Go and its caches.
	tools := "export " + setting(t, "SKERRY_BUILD_ENV") + "; git config --global safe.directory '*'\n"
	clone := "file://" + setting(t, "SKERRY_CHECKOUT")
	for name, script := range map[string]string{
		"script": "curl -fsS " + releaseURL + "/install.sh | INSTALL_SKERRY_SOURCE='" + clone + "' sh",
		"make":   "git clone -q '" + clone + "' /var/lib/clone; make -C /var/lib/clone install ARGS='server --node-label a=b'",
	} {
		t.Run(name, func(t *testing.T) {
			host := s.freshHost(t, name)
			// A lab host has this machine's programs, but would not know that it does.
			if packages, err := os.ReadFile(dpkgStatus); err == nil {
				host.WriteFile(t, dpkgStatus, string(packages))
			}
			host.Run(t, tools+script)
			s.mustServe(t, host, host)
			host.PowerOff(t)
		})
	}
}

package e2e

import (
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
	"skerry/tests/lab"
)

const (
	chosenPassword = "a-password-of-my-own"
	secretText     = "the-crown-jewels"
	// inClear prints the files in the datastore's directory that hold secretText, as it is or in a snapshot's encoding.
	inClear = `cd ` + lab.DataDir + `/server/db; for file in state.db* snapshots/*; do
		if gzip -cdf "$file" 2>/dev/null | grep -aqE '` + secretText + `|registry/secrets/default/jewels","value'; then echo "$file"; fi; done`
)

// The server is at a public address, and the agent behind a home's NAT. Neither is told more than a URL and a password.
func TestNothingLeavesInClear(t *testing.T) {
	t.Parallel()
	s := newSite(t, homeIPv4)
	config := "token: " + chosenPassword + "\ncluster-cidr: 10.52.0.0/16\ndisable: traefik\n"
	s.Cluster = lab.StartServer(t, s.Lab.Host(t, "server", s.Internet), lab.Options{Config: config})
	s.WaitReady(t)
	home := s.Lab.Host(t, "home", s.Home)
	s.Kubectl(t, "create", "secret", "generic", "jewels", "--from-literal=key="+secretText)

	t.Run("a password goes to no server that cannot prove that it knows it", func(t *testing.T) { mustNotTellAnImpostor(t, s, home) })
	step(t, "a node behind a NAT moves the cluster to WireGuard", func(t *testing.T) {
		mustShowStatus(t, s.Server, `by vxlan`)
		capture := s.Server.Start(t, "tcpdump", "-lni", "eth0", "udp port 8472 or udp port 8473")
		capture.WaitFor(t, "listening on")
		earlier := strings.Fields(s.Server.Run(t, "skerry snapshot save"))[1]
		s.Token = chosenPassword
		s.Agent = s.Join(t, home, lab.Options{})
		s.WaitReady(t)
		ns := s.Namespace(t)
		far, near := ns.Pod(t, "far", s.Agent), ns.Pod(t, "near", s.Server)
		mustAnswer(t, "a pod", s.Server.Enter(t, "near"), far.Addrs, lab.Port, "far", near.Addrs)
		s.Server.Restart(t)
		mustAnswer(t, "a pod after a restart", s.Server.Enter(t, "near"), far.Addrs, lab.Port, "far", near.Addrs)
		for _, node := range s.Nodes {
			mustShowStatus(t, node, `by wireguard-native`, `the servers chose that backend: node home joined`)
		}
		// A snapshot from before the choice does not undo it.
		s.Server.Skerry.Stop(t)
		s.Server.Run(t, "skerry snapshot restore "+earlier)
		s.Server.Up(t)
		s.WaitReady(t)
		s.Server.Skerry.WaitFor(t, "the pod network changes to WireGuard")
		capture.Stop(t)
		mustMention(t, capture.Output(), `\n0 packets captured`)
	})
	t.Run("a rotation ends the copies of the kubeconfig", func(t *testing.T) { mustEndCopies(t, s.Server) })
	var saved string
	step(t, "neither the datastore nor a snapshot shows a Secret", func(t *testing.T) {
		saved = s.Server.ReadFile(t, strings.Fields(s.Server.Run(t, "skerry snapshot save"))[1])
		if files := s.Server.Run(t, inClear); files != "" || strings.Contains(saved, "jewels") {
			t.Errorf("it is in clear in %q, or in the snapshot", files)
		}
	})
	t.Run("a restore on a bare machine brings the backend and the settings back", func(t *testing.T) {
		s.Server.PowerOff(t)
		s.Agent.PowerOff(t)
		host := s.Lab.Host(t, "successor", s.Internet)
		host.WriteFile(t, "/var/lib/token", chosenPassword)
		host.WriteFile(t, "/var/lib/changed", saved[:len(saved)-40]+"x"+saved[len(saved)-40:len(saved)-1])
		mustFail(t, host, "skerry snapshot restore --token-file /var/lib/token /var/lib/changed", `is damaged`)
		host.WriteFile(t, "/var/lib/copy", saved)
		mustMention(t, host.Run(t, "skerry snapshot restore --token-file /var/lib/token /var/lib/copy"), `restored-settings.yaml: cluster-cidr, disable\.`)
		successor := lab.StartServer(t, host, lab.Options{})
		successor.Server.WaitStarted(t)
		mustShowStatus(t, successor.Server, `10\.52\.\d+\.0/24 by wireguard-native`)
		if got := succeed(successor.CoreV1().Secrets("default").Get(t.Context(), "jewels", metav1.GetOptions{}))(t); string(got.Data["key"]) != secretText {
			t.Errorf("the Secret has %q", got.Data)
		}
		successor.Server.Run(t, "echo 'flannel-backend: vxlan' >"+lab.ConfigFile)
		successor.Server.Restart(t)
		mustShowStatus(t, successor.Server, `by vxlan`)
	})
}

// mustNotTellAnImpostor puts a server with a CA of its own in a node's way. It claims any proof, and notes what it is sent.
func mustNotTellAnImpostor(t *testing.T, s *site, node *lab.Host) {
	ca := succeed(pki.NewCA("impostor", time.Now()))(t)
	pair := succeed(ca.Issue(pki.Identity{Name: "impostor", DNSNames: []string{joinapi.ServerName}}, time.Now()))(t)
	var told atomic.Bool
	s.Outside.Handle(t, 6443, &tls.Config{Certificates: []tls.Certificate{succeed(pair.TLS())(t)}}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // What has arrived counts.
		if r.Header.Get("Authorization") != "" || bytes.Contains(body, []byte(chosenPassword)) {
			told.Store(true)
		}
		if r.URL.Path == joinapi.CAPath {
			body = ca.Cert
		}
		_, _ = w.Write(body) // The node's own proof is the best that it has.
	}))
	node.WriteFile(t, "/var/lib/token", chosenPassword)
	mustFail(t, node, "timeout 30 skerry agent --token-file /var/lib/token --server https://"+s.Outside.Addrs().At(6443), `has not proved that it knows this password`)
	if told.Load() {
		t.Error("the node has sent its password")
	}
	node.WriteFile(t, "/var/lib/token", "another-password")
	mustFail(t, node, "skerry agent --token-file /var/lib/token --server "+s.URL, `does not accept this token`, `agent-token`)
}

func mustEndCopies(t *testing.T, server *lab.Node) {
	server.WaitStarted(t)
	copied := lab.Through(t, server)
	list := func(client kubernetes.Interface) error {
		_, err := client.CoreV1().Secrets("default").List(t.Context(), metav1.ListOptions{})
		return err
	}
	if err := list(copied); err != nil {
		t.Fatal(err)
	}
	server.Run(t, "cp "+lab.DataDir+"/server/tls/client-admin.* /var/lib/; skerry certificate rotate")
	for range 2 {
		if err := list(copied); !apierrors.IsUnauthorized(err) {
			t.Errorf("the copy gets %v", err)
		}
		mustMention(t, server.Run(t, "curl -sk --cert /var/lib/client-admin.crt --key /var/lib/client-admin.key https://127.0.0.1:10250/pods"), `^Forbidden`)
		server.Run(t, "skerry kubectl get secrets")
		server.Restart(t)
	}
}

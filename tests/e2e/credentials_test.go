package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"skerry/tests/lab"
)

type certificateInfo struct {
	File, State string
	Expires     time.Time
}

// lastExpiry returns when the last of a node's certificates ends, other than the CAs.
func lastExpiry(t *testing.T, node *lab.Node) (last time.Time) {
	t.Helper()
	for _, cert := range succeed(askJSON[[]certificateInfo](node.Host, "skerry certificate check"))(t) {
		if !strings.HasSuffix(cert.File, "-ca.crt") && cert.Expires.After(last) {
			last = cert.Expires
		}
	}
	return last
}

func TestCertificatesRenewWhileRunning(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	const lifetime = 45 * time.Second
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster := lab.StartServer(t, l.Host(t, "server", lan), lab.Options{Config: "cluster-init: true\ncertificate-lifetime: " + lifetime.String()})
	server := cluster.Server
	server.WaitStarted(t)
	// They join with a token that is gone by the time they need it.
	cluster.Token = server.Run(t, "skerry token create")
	agent, sleeper := cluster.Join(t, l.Host(t, "agent", lan), lab.Options{}), cluster.Join(t, l.Host(t, "sleeper", lan), lab.Options{})
	agent.WaitStarted(t)
	sleeper.WaitStarted(t)
	server.Run(t, "skerry token delete "+cluster.Token)
	sleeper.Skerry.Stop(t)
	web := lab.Through(t, server).Namespace(t).Pod(t, "web", agent)
	const processes = "pgrep -f '^skerry[/a-z]* internal (etcd|control-plane|containerd|kubelet)|^[^ ]*probe serve' | xargs"
	before := server.Run(t, processes) + agent.Run(t, processes)

	for _, node := range []*lab.Node{server, agent} {
		end := lastExpiry(t, node)
		if time.Until(end) > lifetime {
			t.Fatalf("a certificate of %s lasts until %v", node.Name, end)
		}
		defer func() {
			if now := lastExpiry(t, node); !now.After(end) {
				t.Errorf("the certificates of %s still end at %v", node.Name, now)
			}
		}()
	}
	end := time.Now().Add(lifetime)
	lab.Within(t, 2*lifetime, "the first certificates to expire", func() error { return lab.Expect(time.Now().After(end), "not yet") })

	t.Run("every component works after its first certificate has expired", func(t *testing.T) {
		mustExecThrough(t, web, server)
		// The controller manager makes the service account, and the scheduler places the pod.
		server.Run(t, "skerry kubectl cordon sleeper")
		lab.Through(t, server).Namespace(t).Pod(t, "later", nil)
		now := strings.Fields(server.Run(t, processes) + agent.Run(t, processes))
		for _, pid := range strings.Fields(before) {
			if !strings.Contains(" "+strings.Join(now, " ")+" ", " "+pid+" ") {
				t.Errorf("the processes went from %q to %q", before, now)
			}
		}
		server.Run(t, "! grep -l 'certificate has expired' "+lab.DataDir+"/logs/*")
	})
	t.Run("a node that was off past their expiry recovers by itself", func(t *testing.T) {
		mustFail(t, sleeper.Host, "skerry certificate check", `client-kubelet\.crt .* expired`)
		sleeper.Restart(t)
		mustExecThrough(t, lab.Through(t, server).Namespace(t).Pod(t, "awake", sleeper), server)
	})
	t.Run("rotate gives new keys to a running server and agent", func(t *testing.T) {
		for node, files := range map[*lab.Node]string{server: "server/tls/serving-kube-apiserver.key server/tls/client-admin.key", agent: "agent/pki/*.key"} {
			sums := "cd " + lab.DataDir + "; sha256sum " + files
			old := node.Run(t, sums)
			node.Run(t, "skerry certificate rotate")
			for line := range strings.Lines(node.Run(t, sums)) {
				if strings.Contains(old, line) {
					t.Errorf("%s still has %s", node.Name, line)
				}
			}
		}
		mustExecThrough(t, web, server)
	})
}

// callJoinAPI returns the status with which the join API answers a host that gives a password.
func callJoinAPI(host *lab.Host, url, password string, body []byte) (int, error) {
	client := host.HTTP()
	defer client.CloseIdleConnections()
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"skerry", "http/1.1"}}
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.SetBasicAuth("node", password)
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func passwordOf(token string) string {
	return strings.TrimSpace(token[strings.LastIndex(token, ":")+1:])
}

func TestTokens(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster := lab.StartServer(t, l.Host(t, "server", lan), lab.Options{Config: "disable-agent: true\ntoken: the-first-password"})
	server, client := cluster.Server, l.Host(t, "client", lan)
	server.WaitStarted(t)
	expect := func(t *testing.T, from *lab.Host, path, token string, want int) {
		t.Helper()
		if got, err := callJoinAPI(from, cluster.URL+path, passwordOf(token), nil); got != want {
			t.Errorf("%s answered %d (%v), want %d", path, got, err, want)
		}
	}

	t.Run("a created token admits agents until it expires or is deleted", func(t *testing.T) {
		brief, kept := server.Run(t, "skerry token create --ttl 5s"), server.Run(t, "skerry token create --ttl 0 --description 'for the shed'")
		expect(t, client, "/v1/settings", brief, http.StatusOK)
		id, secret, _ := strings.Cut(passwordOf(kept), ".")
		lab.Eventually(t, "the brief token to leave the list", func() error {
			list := server.Run(t, "skerry token list")
			return lab.Expect(strings.Count(list, "\n") == 2 && strings.Contains(list, id+`  never    "for the shed"`) && !strings.Contains(list, secret), "it is\n%s", list)
		})
		expect(t, client, "/v1/settings", brief, http.StatusUnauthorized)
		expect(t, client, "/v1/settings", id+"."+strings.Repeat("0", 16), http.StatusUnauthorized)
		expect(t, client, "/v1/settings", kept, http.StatusOK)
		server.Run(t, "skerry token delete "+id)
		expect(t, client, "/v1/settings", kept, http.StatusUnauthorized)
	})
	t.Run("the agents' token joins no server and opens no CAs", func(t *testing.T) {
		token := server.ReadFile(t, lab.DataDir+"/server/agent-token")
		expect(t, client, "/v1/settings", token, http.StatusOK)
		mustFail(t, client, "skerry server --server "+cluster.URL+" --token "+token, `error: this token admits agents only`)
		client.WriteFile(t, "/var/lib/copy", server.ReadFile(t, strings.Fields(server.Run(t, "skerry snapshot save"))[1]))
		mustFail(t, client, "skerry snapshot restore /var/lib/copy --token "+token, `error: the token does not open`)
	})
	t.Run("a request's size is bounded", func(t *testing.T) {
		body := []byte(`{"password":"` + strings.Repeat("p", 300<<10) + `","node":"big"}`)
		if got, err := callJoinAPI(client, cluster.URL+"/v1/enrol", passwordOf(cluster.Token), body); got != http.StatusBadRequest {
			t.Errorf("it answered %d (%v)", got, err)
		}
	})
	t.Run("failed joins are limited by address", func(t *testing.T) {
		mistaken := l.Host(t, "mistaken", lan)
		lab.Eventually(t, "the limit", func() error {
			got, err := callJoinAPI(mistaken, cluster.URL+"/v1/settings", "wrong", nil)
			return errors.Join(err, lab.Expect(got == http.StatusTooManyRequests, "it answered %d", got))
		})
		expect(t, client, "/v1/settings", cluster.Token, http.StatusOK)
	})
	t.Run("after a rotation the old tokens are refused, and the server starts with the old one configured", func(t *testing.T) {
		old := []string{cluster.Token, server.ReadFile(t, lab.DataDir+"/server/agent-token")}
		server.Run(t, "skerry token rotate --new-token the-second-password")
		for _, token := range old {
			expect(t, client, "/v1/settings", token, http.StatusUnauthorized)
		}
		server.Skerry.Stop(t)
		mustFail(t, server.Host, "skerry server --token never-the-password", `error: the token is not the one`)
		server.Restart(t)
		expect(t, client, "/v1/settings", "the-second-password", http.StatusOK)
		expect(t, client, "/v1/settings", old[0], http.StatusUnauthorized)
	})
}

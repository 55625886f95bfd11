package lastrun

import (
	"errors"
	"os"
	"testing"
	"time"

	"skerry/pkg/agent/bootstrap"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/joinapi"
	"skerry/pkg/pki"
)

func TestEachTraceOfANameStandsInForTheOneBefore(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	expect := func(role config.Role, want string, steps ...error) {
		t.Helper()
		if err := errors.Join(steps...); err != nil {
			t.Fatal(err)
		}
		if got := Read(string(dir), role).NodeName; got != want {
			t.Fatalf("the %s is named %q, want %q", role, got, want)
		}
	}
	ca, caErr := pki.NewCA("ca", time.Now())
	node, nodeErr := ca.Issue(pki.Identity{Name: "system:node:joined"}, time.Now())
	names := []string{"localhost", "kubernetes.default.svc", "kubernetes.default.svc.home.test", "served", "a.tls.san"}
	api, apiErr := ca.Issue(pki.Identity{DNSNames: names}, time.Now())
	expect(config.RoleServer, "", caErr, nodeErr, apiErr)

	expect(config.RoleServer, "served", atomicfile.Write(dir.Server("token"), nil, 0o600),
		pki.Directory(dir.Server("tls")).Write("serving-kube-apiserver", api))
	expect(config.RoleAgent, "")
	expect(config.RoleAgent, "cached", atomicfile.Write(dir.Agent("cluster.json"), []byte(`{"node": "cached"}`), 0o600))
	expect(config.RoleServer, "joined", bootstrap.Certificates(dir).Write(string(joinapi.KubeletClient), node))
	expect(config.RoleServer, "recorded", SetServerName(dir, "recorded"))
	expect(config.RoleAgent, "joined")
	expect(config.RoleServer, "joined", os.Truncate(serverNameFile(dir), 4))

	expect(config.RoleServer, "given", Restored(dir, config.Node{Name: "given", NameSource: config.NameGiven}))
	expect(config.RoleServer, "joined", Restored(dir, config.Node{Name: "host"}))
}

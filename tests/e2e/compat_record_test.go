package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry/tests/lab"
)

var record = flag.Bool("record", false, "write "+fixturesDir+" anew, as `scripts/test fixtures` does")

// packNode writes what a node keeps, without what it makes again: programs, images, containers and logs.
const packNode = `cd /; tar --sort=name --exclude-from=- -cf - etc/skerry var/lib/skerry <<END | gzip -9n
etc/skerry/token
var/lib/skerry/data
var/lib/skerry/logs
var/lib/skerry/agent/containerd
var/lib/skerry/agent/images
END`

func TestRecordFixtures(t *testing.T) {
	if !*record {
		t.Skip("this runs in `scripts/test fixtures`")
	}
	s := newFixtureSite(t)
	writeLegacyManifest(t, s.server)
	// The nodes' certificates expire at once, so that the fixtures are no different after a year.
	cluster := lab.StartServer(t, s.server, lab.Options{
		Config: "secrets-encryption: true\n", Args: []string{"--certificate-lifetime=10m"},
	})
	agent := cluster.Join(t, s.agent, lab.Options{})
	cluster.WaitReady(t)
	objects := awaitLegacy(t, s.server, s.client)
	writeFixture(t, "objects.json", string(succeed(json.MarshalIndent(objects, "", "  "))(t))+"\n")
	s.server.Run(t, `skerry kubectl -n kube-system rollout status deployment coredns --timeout 1m
		skerry token create --ttl 876000h --description throwaway`)
	snapshot := strings.Fields(s.server.Run(t, "skerry snapshot save"))[1]
	writeFixture(t, "cluster.snapshot", s.server.ReadFile(t, snapshot))
	writeFixture(t, "usage.txt", strings.Join(usageOf(t, s.server, "skerry"), "\n")+"\n")

	s.callService(t)
	for _, name := range slices.Sorted(maps.Keys(jsonOutputs)) {
		out, _, err := s.output(name)
		writeFixture(t, "outputs/"+name+".json", succeed(out, err)(t))
	}
	mustShow(t, s.server, "skerry kubectl get namespaces", "Terminating", false)

	for _, node := range []*lab.Node{agent, cluster.Server} {
		node.Skerry.Stop(t)
	}
	s.server.Run(t, "sqlite3 "+lab.DataDir+"/server/db/state.db VACUUM")
	for _, host := range []*lab.Host{s.server, s.agent} {
		writeFixture(t, host.Name+".tar.gz", host.Run(t, packNode))
	}
}

// writeFixture refuses content that tells where it was made.
func writeFixture(t *testing.T, name, content string) {
	t.Helper()
	plain := []byte(content)
	if strings.HasPrefix(content, "\x1f\x8b") {
		plain = succeed(io.ReadAll(succeed(gzip.NewReader(strings.NewReader(content)))(t)))(t)
	}
	for _, private := range []string{lab.Checkout() + "/", lab.Binary(), "skerry-lab-"} {
		if bytes.Contains(plain, []byte(private)) {
			t.Fatalf("%s holds %q", name, private)
		}
	}
	path := filepath.Join(fixturesDir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

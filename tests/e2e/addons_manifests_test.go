package e2e

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

// customDNS names its file by the path at which k3s mounts the ConfigMap.
const customDNS = `
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom, namespace: kube-system}
data:
  alias.override: rewrite name api.alias.test kubernetes.default.svc.cluster.local
  home.server: |
    home.test:53 {
        hosts /etc/coredns/custom/home.hosts
    }
  corp.override: forward corp.test 127.0.0.1:5353
  corp.server: |
    corp.test:5353 {
        hosts /etc/coredns/custom/corp.hosts
        whoami
    }
  corp.hosts: 192.168.1.78 wiki.corp.test
  home.hosts: 192.168.1.77 nas.home.test
`

func (a *addonSite) testCustomDNS(t *testing.T) {
	for name, addr := range map[string]string{
		"nas.home.test": `192\.168\.1\.77`, "api.alias.test": `10\.43\.0\.1\b`, "wiki.corp.test": `192\.168\.1\.78`,
	} {
		mustShow(t, a.Server.Host, "busybox nslookup -timeout=1 -type=a "+name+" 10.43.0.10", "Address: +"+addr, true)
	}
}

func configMap(namespace, name, value string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %q, name: %s}, data: {value: %s}}\n", namespace, name, value)
}

func definition(group, kind, plural, version string) string {
	return fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[3]s.%[1]s},
 spec: {group: %[1]s, scope: Namespaced, names: {kind: %[2]s, plural: %[3]s}, versions: [
  {name: %[4]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`, group, kind, plural, version)
}

func (a *addonSite) testManifests(t *testing.T) {
	write := func(file, content string) { a.Server.WriteFile(t, manifestsDir+file, content) }
	const widget, widgetAt = "---\n{apiVersion: lab.test/v1, kind: Widget, metadata: {namespace: shop, name: one}}\n", "/apis/lab.test/v1/namespaces/shop/widgets/one"
	const records = "/api/v1/namespaces/kube-system/configmaps?labelSelector=skerry.io/manifest"
	write("ignored.yaml.skip", "")
	write("sub/ignored.yaml", configMap("default", "ignored", "x"))
	// Users come before what they need, in their file and among the files.
	write("a.yaml", widget+configMap("shop", "dropped", "x")+configMap("", "kept", "one")+configMap("", "moved", "x"))
	write("sub/a.yaml", definition("lab.test", "Widget", "widgets", "v1")+"---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
	a.await(t, widgetAt, `"Widget"`)
	a.await(t, configMapAt("default", "kept"), `"value":"one"`)

	write("a.yaml", configMap("", "kept", "two")+"---\nkind: a: b\n")
	write("b.yaml", configMap("", "other", "x"))
	a.Server.Skerry.WaitFor(t, "manifests/a.yaml: line 4: ")
	a.await(t, configMapAt("default", "other"), `"kind"`)
	// What the API refuses prunes nothing either.
	write("a.yaml", configMap("", "kept", "two")+configMap("", "Not_A_Name", "x"))
	a.Server.Skerry.WaitFor(t, "manifests/a.yaml: line 4: ConfigMap Not_A_Name")
	a.await(t, records, `"status":"line 4: ConfigMap Not_A_Name`)
	mustMention(t, a.read(t, widgetAt)+a.read(t, configMapAt("shop", "dropped")), `"kind":"Widget"`, `"kind":"ConfigMap"`)

	write("b.yaml", configMap("", "other", "x")+configMap("", "moved", "new"))
	a.await(t, configMapAt("default", "moved"), `"value":"new"`)
	write("a.yaml", configMap("", "kept", "three"))
	a.await(t, widgetAt, gone)
	a.await(t, configMapAt("shop", "dropped"), gone)
	a.Server.Skerry.WaitFor(t, "cleared: "+manifestsDir+"a.yaml")

	a.Server.Run(t, "rm "+manifestsDir+"b.yaml")
	write("a.yaml", configMap("", "kept", "four"))
	a.await(t, configMapAt("default", "kept"), `"value":"four"`)
	mustMention(t, a.read(t, configMapAt("default", "moved")), `"value":"new"`)
	mustMention(t, a.read(t, configMapAt("default", "ignored")), gone)
}

// declaredClaim takes further fields of its metadata, each after a comma.
func declaredClaim(namespace, name, metadata string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: %q, name: %s%s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`, namespace, name, metadata)
}

const mayBePruned = `, labels: {skerry.io/prune: "true"}`

func claimPath(namespace, name string) string {
	return "/api/v1/namespaces/" + namespace + "/persistentvolumeclaims/" + name
}

func inUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		encoded = binary.LittleEndian.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

// pin returns a check that the objects are still the same ones, and that none is being deleted.
func (a *addonSite) pin(t *testing.T, paths ...string) func() {
	t.Helper()
	uids := map[string]string{}
	for _, path := range paths {
		a.await(t, path, `"uid"`)
		uids[path] = regexp.MustCompile(`"uid":"[^"]*"`).FindString(a.read(t, path))
	}
	return func() {
		t.Helper()
		for path, uid := range uids {
			if now := a.read(t, path); !strings.Contains(now, uid) || strings.Contains(now, "deletionTimestamp") {
				t.Errorf("%s was deleted: it is %s", path, now)
			}
		}
	}
}

// printedCommand waits for a line of the server's that has the text, and returns its first command.
func (a *addonSite) printedCommand(t *testing.T, text string) string {
	t.Helper()
	a.Server.Skerry.WaitFor(t, text)
	found := regexp.MustCompile(regexp.QuoteMeta(text) + ".*?`(.*?)`").FindStringSubmatch(a.Server.Skerry.Output())
	if found == nil {
		t.Fatalf("no command follows %q", text)
	}
	return found[1]
}

func (a *addonSite) testManifestsKeepData(t *testing.T) {
	write := func(file, content string) { a.Server.WriteFile(t, manifestsDir+file, content) }
	const namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: depot}}\n"
	service := func(spec string) string {
		return "---\n{apiVersion: v1, kind: Service, metadata: {namespace: depot, name: desk}, spec: {" + spec + "}}\n"
	}
	const serviceAt = "/api/v1/namespaces/depot/services/desk"
	data := declaredClaim("depot", "ledger", "") + declaredClaim("depot", "scratch", mayBePruned) +
		definition("depot.test", "Crate", "crates", "v1") + namespace
	write("depot-base.yaml", namespace+configMap("depot", "base", "x"))
	a.await(t, configMapAt("depot", "base"), `"kind"`)
	write("depot.yaml", configMap("depot", "sign", "one")+service("type: ClusterIP, ports: [{port: 80}]")+data)
	unharmed := a.pin(t, "/api/v1/namespaces/depot", claimPath("depot", "ledger"),
		"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/crates.depot.test")
	rest := a.pin(t, claimPath("depot", "scratch"), serviceAt)

	whole := configMap("depot", "sign", "two") +
		service("type: ClusterIP, ports: [{port: 80}], sesionAffinity: None") + data
	write("depot.yaml", inUTF16(whole))
	a.await(t, configMapAt("depot", "sign"), `"value":"two"`)
	a.Server.Skerry.WaitFor(t, `depot.yaml: the API has left out "spec.sesionAffinity", which it does not know; `+
		"check the spelling and the indentation [code: field-ignored]")
	for content, cause := range map[string]string{
		strings.ReplaceAll(whole, "\n", "\r"):              "line 1: a line ends with CR alone",
		strings.Replace(whole, "1Mi}}}\n---", "1Mi}}}", 1): `line 10: the key "apiVersion" is already in line 6`,
		"": "it is empty",
		strings.Replace(whole, "ReadWriteOnce", "ReadOnlyMany", 1):          "line 6: PersistentVolumeClaim ledger: skerry never",
		strings.Replace(whole, "kind: Service", "kind: service", 1):         "line 4: service desk: the cluster has no such kind in v1",
		strings.Replace(whole, "v1, kind: Service", "v9, kind: Service", 1): "line 4: Service desk: the cluster has no such kind in v9",
		// A replacement that the API would refuse leaves the old object.
		strings.Replace(whole, "ClusterIP", "Nonsense", 1): "line 4: Service desk",
	} {
		write("depot.yaml", content)
		a.Server.Skerry.WaitFor(t, "manifests/depot.yaml: "+cause)
	}
	rest()

	write("depot.yaml", service("type: ExternalName, externalName: desk.test"))
	a.await(t, serviceAt, `"type":"ExternalName"`)
	remove := a.printedCommand(t, "depot.yaml no longer has these")
	a.await(t, claimPath("depot", "scratch"), gone)
	mustMention(t, a.Server.Skerry.Output(), "pruned ConfigMap depot/sign", "pruned PersistentVolumeClaim depot/scratch",
		"deleted Service depot/desk to replace it")
	unharmed()
	a.Server.Run(t, remove)
	a.await(t, claimPath("depot", "ledger"), gone)
	mustMention(t, a.read(t, "/api/v1/namespaces/depot"), `"phase":"Active"`)
}

func TestRecoveryManifestsOutlastAChangeOfLeader(t *testing.T) {
	longRecoveryTest(t)
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	const file = manifestsDir + "shop.yaml"
	host := func(name string) *lab.Host {
		h := l.Host(t, name, lan)
		h.WriteFile(t, file, configMap("", "price", "old"))
		return h
	}
	first := lab.StartServer(t, host("one"), lab.Options{Config: "cluster-init: true"})
	first.Server.Skerry.WaitFor(t, "this server now runs the cluster's controllers")
	var others []*lab.Node
	for _, name := range []string{"three", "two"} {
		others = append(others, first.JoinServer(t, host(name), lab.Options{}))
	}
	first.WaitReady(t)
	awaitMembers(t, first.Server, others[0], others[1])
	a := &addonSite{site: &site{Cluster: lab.Through(t, others[0])}}
	price := configMapAt("default", "price")
	a.await(t, price, `"value":"old"`)
	first.Server.WriteFile(t, file,
		configMap("", "price", "new")+configMap("", "added", "x")+declaredClaim("", "orders", ""))
	a.await(t, price, `"value":"new"`)
	unharmed := a.pin(t, configMapAt("default", "added"), claimPath("default", "orders"))

	first.Server.PowerOff(t)
	lab.Eventually(t, "another leader", func() error {
		lease, err := a.CoordinationV1().Leases("kube-system").Get(t.Context(), "skerry", metav1.GetOptions{})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(others, func(n *lab.Node) bool { return n.Name == *lease.Spec.HolderIdentity })
		if i >= 0 {
			a.Cluster = lab.Through(t, others[i])
		}
		return lab.Expect(i >= 0, "it is %s", *lease.Spec.HolderIdentity)
	})
	applyAnyway := a.printedCommand(t, "shop.yaml: this server's copy is not applied")
	mustMention(t, a.read(t, price), `"value":"new"`)
	a.Server.Run(t, applyAnyway)
	a.await(t, price, `"value":"old"`)
	mustMention(t, a.printedCommand(t, "shop.yaml no longer has these"), "configmap/added", "persistentvolumeclaim/orders")
	unharmed()
}

func TestRecoveryManifestsOutlastARestore(t *testing.T) {
	longRecoveryTest(t)
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, "192.168.1.0/24"))
	host.WriteFile(t, manifestsDir+"shop.yaml", configMap("", "price", "old")+configMap("", "offer", "x"))
	a := &addonSite{site: &site{Cluster: lab.StartServer(t, host, lab.Options{})}}
	a.WaitReady(t)
	unharmed := a.pin(t, configMapAt("default", "offer"))
	host.Run(t, "skerry snapshot save --name before --dir /var/lib/backups")
	host.WriteFile(t, manifestsDir+"shop.yaml", configMap("", "price", "new"))
	a.await(t, configMapAt("default", "offer"), gone)

	a.Server.Skerry.Stop(t)
	host.Run(t, "skerry snapshot restore /var/lib/backups/before*.snapshot")
	a.Server.Up(t)
	mustMention(t, a.printedCommand(t, "shop.yaml no longer has these"), "configmap/offer")
	a.await(t, configMapAt("default", "price"), `"value":"new"`)
	unharmed()
}

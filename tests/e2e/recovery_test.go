package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"skerry/tests/lab"
)

// shop is PostgreSQL as its image runs it: initdb on an empty volume. The programs are the host's.
const shop = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      securityContext: {runAsUser: 65534, runAsGroup: 65534}
      containers:
        - name: postgres
          image: ` + lab.Image + `
          command:
            - sh
            - -ec
            - |
              cd /usr/lib/postgresql/*/bin
              [ -s /data/pg/PG_VERSION ] || ./initdb -N -U shop -D /data/pg
              exec ./postgres -D /data/pg -k /tmp -h ''
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: lib, mountPath: /lib, readOnly: true}
            - {name: lib64, mountPath: /lib64, readOnly: true}
            - {name: passwd, mountPath: /etc/passwd, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: shop}}
        - {name: usr, hostPath: {path: /usr}}
        - {name: lib, hostPath: {path: /usr/lib}}
        - {name: lib64, hostPath: {path: /usr/lib64, type: DirectoryOrCreate}}
        - {name: passwd, hostPath: {path: /etc/passwd}}
`

func inShop(sql string) string {
	return `skerry kubectl exec shop-0 -- sh -c 'exec /usr/lib/postgresql/*/bin/psql -At -h /tmp -U shop postgres -c "$0"' '` +
		sql + "'"
}

// recoveryPage runs the commands of docs/recovery.md.
type recoveryPage struct{ text, variables string }

func (p recoveryPage) follow(t *testing.T, host *lab.Host, headings ...string) (output string) {
	t.Helper()
	for _, heading := range headings {
		_, section, _ := strings.Cut(p.text, "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		block := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(section)
		if block == nil {
			t.Fatalf("the page has no commands under %q", heading)
		}
		output += host.Run(t, "exec 2>&1; "+p.variables+"\n"+block[1])
	}
	return output
}

func TestRecoveryByTheManual(t *testing.T) {
	longRecoveryTest(t)
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	release := l.Host(t, "web", lan).ServeRelease(t)
	page := recoveryPage{
		text:      string(succeed(os.ReadFile(filepath.Join(lab.Checkout(), "docs/recovery.md")))(t)),
		variables: "BACKUP=/var/lib/backup DATA=" + lab.DataDir + " NODE=old URL=" + release.URL,
	}
	machine := func(name string) *lab.Host {
		host := l.Host(t, name, lan)
		host.BootOpenRC(t)
		host.InstallDatastores(t)
		return host
	}
	const rows, sum = "select count(*), sum(n) from orders", `^1000\|500500\n$`

	old := machine("old")
	old.WriteFile(t, lab.ConfigFile, "disable: traefik,metrics-server\ncluster-cidr: 10.52.0.0/16\nsecrets-encryption: true\n")
	old.WriteFile(t, lab.DataDir+"/agent/images/probe.tar", lab.ImageArchive(t, lab.Image))
	old.WriteFile(t, manifestsDir+"shop.yaml", shop)
	old.Run(t, "curl -fsSL "+release.URL+"/install.sh | sh")
	mustShow(t, old, inShop("select 1"), "^1\n$", true)
	old.Run(t, inShop("create table orders as select generate_series(1, 1000) as n"))
	volume := strings.TrimSpace(old.Run(t, "echo "+lab.DataDir+"/storage/pvc-*"))
	page.follow(t, old, "Back up", "Back up the volumes")
	mustShow(t, old, inShop(rows), sum, true)
	backup := old.Run(t, "tar -C /var/lib -c backup")
	old.PowerOff(t)

	replacement := func(t *testing.T, name string) *lab.Host {
		host := machine(name)
		succeed(host.ExecInput(backup, "tar", "-C", "/var/lib", "-x"))(t)
		page.follow(t, host, "Install on the new machine", "Bring back the configuration")
		return host
	}
	step(t, "the rows, the settings and the manifests come back", func(t *testing.T) {
		host := replacement(t, "new")
		mustMention(t, page.follow(t, host, "Bring back the volumes", "Restore the snapshot", "Start"), "present +"+volume)
		mustShow(t, host, inShop(rows), sum, true)
		mustShow(t, host, "skerry kubectl get nodes,pods --no-headers -o wide", `^node/old +Ready .*\n+pod/shop-0 .* 10\.52\.`, true)
		host.Run(t, "test -s "+manifestsDir+"shop.yaml")
		mustShow(t, host, "skerry doctor || true", "local-volume", false)
		host.PowerOff(t)
	})
	step(t, "without its volume the database waits, and starts when that is back", func(t *testing.T) {
		host := replacement(t, "forgetful")
		mustMention(t, page.follow(t, host, "Restore the snapshot", "Start"), "missing +"+volume)
		mustShow(t, host, "skerry doctor || true", "local-volume: the directory "+volume+" .* is missing", true)
		mustShow(t, host, "skerry kubectl events --for pod/shop-0", "FailedMount.*"+volume+" .* is missing", true)
		host.Run(t, "test ! -e "+volume)
		page.follow(t, host, "Bring back the volumes")
		mustShow(t, host, inShop(rows), sum, true)
		mustShow(t, host, "skerry doctor || true", "local-volume", false)
	})
}

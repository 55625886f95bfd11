package e2e

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/pki"
	"skerry/tests/lab"
)

var datastores = flag.Bool("datastores", false, "run the long tests of datastores, as `make test-datastores` does")

const (
	databasePassword = "the-databases-own-password"
	clientTLS        = "datastore-cafile: /etc/tls/ca.crt\ndatastore-certfile: /etc/tls/client.crt\ndatastore-keyfile: /etc/tls/client.key\n"
	withoutAddons    = "disable: coredns,traefik,metrics-server,local-storage\n"
)

func datastoreTest(t *testing.T) {
	if !*datastores {
		t.Skip("this runs in `make test-datastores`")
	}
	t.Parallel()
}

// giveCertificates puts a CA, a certificate for the server and one for clients in each host's /etc/tls.
func giveCertificates(t *testing.T, server *lab.Host, clients ...*lab.Host) {
	ca := succeed(pki.NewCA("lab", time.Now()))(t)
	serving := succeed(ca.Issue(pki.Identity{Name: server.Name, Addrs: server.Addrs(), Peer: true}, time.Now()))(t)
	client := succeed(ca.Issue(pki.Identity{Name: "skerry"}, time.Now()))(t)
	outsider := succeed(pki.NewCA("outsider", time.Now()))(t)
	for _, host := range append(clients, server) {
		for name, content := range map[string][]byte{
			"ca.crt": ca.Cert, "outsider.crt": outsider.Cert,
			"server.crt": serving.Cert, "server.key": serving.Key, "client.crt": client.Cert, "client.key": client.Key,
		} {
			host.WriteFile(t, "/etc/tls/"+name, string(content))
		}
		host.Run(t, "chmod 600 /etc/tls/*.key; chown nobody /etc/tls/server.key")
	}
}

// Each takes only TLS with a client certificate, and returns skerry's endpoint for it.
var externalDatastores = map[string]func(*testing.T, *lab.Host) string{
	"PostgreSQL": func(t *testing.T, db *lab.Host) string {
		return startPostgreSQL(t, db, "hostssl all all all scram-sha-256 clientcert=verify-ca",
			"-l -c ssl_cert_file=/etc/tls/server.crt -c ssl_key_file=/etc/tls/server.key -c ssl_ca_file=/etc/tls/ca.crt")
	},
	"MariaDB": func(t *testing.T, db *lab.Host) string {
		return startMariaDB(t, db, "X509", "--ssl-ca=/etc/tls/ca.crt", "--ssl-cert=/etc/tls/server.crt", "--ssl-key=/etc/tls/server.key")
	},
	"etcd": func(t *testing.T, db *lab.Host) string {
		url := "https://" + db.Addrs().At(2379)
		db.Start(t, "etcd", "--data-dir=/var/lib/etcd", "--listen-client-urls="+url, "--advertise-client-urls="+url, "--client-cert-auth",
			"--trusted-ca-file=/etc/tls/ca.crt", "--cert-file=/etc/tls/server.crt", "--key-file=/etc/tls/server.key").WaitFor(t, "ready to serve client requests")
		return url
	},
}

func startPostgreSQL(t *testing.T, db *lab.Host, access, options string) (endpoint string) {
	const asNobody = "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; exec setpriv --reuid=nobody --regid=nogroup --clear-groups "
	db.WriteFile(t, "/etc/password", databasePassword)
	db.Run(t, "install -d -o nobody /var/lib/pg; "+asNobody+"initdb -N -D /var/lib/pg -U skerry --pwfile /etc/password")
	db.WriteFile(t, "/var/lib/pg/pg_hba.conf", access+"\n")
	db.Start(t, "sh", "-c", asNobody+"postgres -D /var/lib/pg -h '*' -k '' -c dynamic_shared_memory_type=mmap "+options).WaitFor(t, "ready to accept")
	return "postgres://skerry:" + databasePassword + "@" + db.Addrs().At(5432) + "/cluster"
}

func startMariaDB(t *testing.T, db *lab.Host, require string, options ...string) (endpoint string) {
	db.WriteFile(t, "/etc/users.sql", "CREATE USER skerry IDENTIFIED BY '"+databasePassword+"' REQUIRE "+require+";\nGRANT ALL ON *.* TO skerry;\n")
	db.Run(t, "mariadb-install-db --no-defaults --force --skip-test-db --user=root --datadir=/var/lib/maria")
	db.Start(t, append([]string{"mariadbd", "--no-defaults", "--user=root", "--datadir=/var/lib/maria", "--socket=/run/maria.sock",
		"--skip-name-resolve", "--init-file=/etc/users.sql"}, options...)...).WaitFor(t, "ready for connections")
	return "mysql://skerry:" + databasePassword + "@tcp(" + db.Addrs().At(3306) + ")/cluster"
}

func TestDatastoreWithoutTLSIsUsedOnlyIfItsURLSaysSo(t *testing.T) {
	datastoreTest(t)
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	db := l.Host(t, "db", lan)
	db.InstallDatastores(t)
	for decline, endpoint := range map[string]string{
		"?sslmode=disable": startPostgreSQL(t, db, "host all all all scram-sha-256", ""), "?tls=false": startMariaDB(t, db, "NONE"),
	} {
		config := withoutAddons + "disable-agent: true\ndatastore-endpoint: " + endpoint
		server := lab.NewNode(t, l.Host(t, endpoint[:5], lan), lab.Options{Config: config}, "server")
		server.Up(t)
		server.Skerry.WaitFor(t, "unless the URL ends with "+decline)
		mustMention(t, server.Skerry.Output(), `(refused|does not support) TLS`)
		server.Options.Config += decline
		server.Restart(t)
		server.PowerOff(t)
	}
}

func TestDatastoreExternal(t *testing.T) {
	datastoreTest(t)
	for name, start := range externalDatastores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testTwoServers(t, start, name == "PostgreSQL")
		})
	}
}

func testTwoServers(t *testing.T, startDatastore func(*testing.T, *lab.Host) string, withFailover bool) {
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	db, hostA, hostB := l.Host(t, "db", lan), l.Host(t, "a", lan), l.Host(t, "b", lan)
	db.InstallDatastores(t)
	giveCertificates(t, db, hostA, hostB)
	options := lab.Options{Config: withoutAddons + clientTLS + "token: shared-password\ndatastore-endpoint: " + startDatastore(t, db) +
		"\ndisable-agent: " + strconv.FormatBool(!withFailover)}
	a, b := lab.NewNode(t, hostA, options, "server"), lab.NewNode(t, hostB, options, "server")

	step(t, "a certificate from another CA is not trusted", func(t *testing.T) {
		a.Options.Args = []string{"--datastore-cafile=/etc/tls/outsider.crt"}
		a.Up(t)
		a.Skerry.WaitFor(t, "cannot use the datastore")
		mustMention(t, a.Skerry.Output(), "unknown authority")
		mustNotLeak(t, a, databasePassword)
		a.Skerry.Stop(t)
		a.Options.Args = nil
	})
	a.Up(t)
	b.Up(t)
	a.WaitStarted(t)
	b.WaitStarted(t)
	cluster := lab.Through(t, a)
	step(t, "two servers that start at once have one set of CAs", func(t *testing.T) {
		const cas = "cd " + lab.DataDir + "/server; cat token tls/*-ca.crt tls/service.key | sha256sum"
		if a.Run(t, cas) != b.Run(t, cas) {
			t.Error("they differ")
		}
		mustHaveMark(t, lab.Through(t, b), putMark(t, cluster, "shared", "through a"))
		awaitAPIEndpoints(t, cluster, a, b)
		awaitMemberList(t, a, `2 of 2 servers answer; the cluster survives one failure\n$`)
		mustNotLeak(t, b, databasePassword)
	})
	t.Run("another token opens nothing", func(t *testing.T) {
		db.WriteFile(t, lab.ConfigFile, options.Config)
		mustFail(t, db, "skerry server --disable-agent --token "+a.ReadFile(t, lab.DataDir+"/server/agent-token"), `error: the token is not the one`)
	})
	t.Run("its snapshot restores into SQLite", func(t *testing.T) {
		mark := putMark(t, cluster, "moving", "to SQLite")
		home := l.Host(t, "home", lan)
		defer home.PowerOff(t)
		home.WriteFile(t, "/var/lib/copy", a.ReadFile(t, strings.Fields(a.Run(t, "skerry snapshot save"))[1]))
		home.Run(t, "skerry snapshot restore --token shared-password /var/lib/copy")
		mustHaveMark(t, lab.StartServer(t, home, lab.Options{Config: withoutAddons + "disable-agent: true"}), mark)
	})
	t.Run("its snapshot restores into an empty one", func(t *testing.T) { mustRestoreInto(t, l, lan, a, startDatastore) })
	step(t, "a server that is removed while it runs stays out until it is readmitted", func(t *testing.T) { mustStayOut(t, cluster, a, b) })
	if !withFailover {
		return
	}
	step(t, "the server in use is cut off", func(t *testing.T) {
		agent := cluster.Join(t, l.Host(t, "agent", lan), lab.Options{})
		cluster.WaitReady(t, a, b, agent)
		ns := cluster.Namespace(t)
		ns.Service(t, "web", "LoadBalancer", balancedPort)
		web := ns.Pod(t, "web", agent)
		mustExecThrough(t, web, a, b)
		victim, others := serverInUse(t, agent, a, b)
		mustFailOver(t, cluster.Config, agent, db, others, func() { victim.NICs[0].Unplug(t) })
		mustExecThrough(t, web, others...)
		awaitAPIEndpoints(t, lab.Through(t, others[0]), others...)
		awaitServerProblem(t, inTimeToNotice(), "server-unhealthy", victim.Name+" .*1 of 2 servers answer", others...)
		awaitMemberList(t, victim, `0 of 2 servers answer`)
		victim.NICs[0].Plug(t)
		mustExecThrough(t, web, victim)
	})
}

func mustStayOut(t *testing.T, cluster *lab.Cluster, a, b *lab.Node) {
	awaitMemberList(t, a, `2 of 2 servers answer`)
	mustRun(t, a.Host, 0, "skerry node remove --yes b", "Removed b", "only `skerry certificate rotate-ca` shuts it out")
	mustBeOut := func() {
		time.Sleep(5 * time.Second) // It would list itself again within one.
		mustMention(t, a.Run(t, "skerry member list"), `1 of 1 servers? answer`)
		mustShow(t, a.Host, "skerry kubectl get nodes -o name", "node/b", false)
		awaitAPIEndpoints(t, cluster, a)
	}
	b.Skerry.WaitFor(t, "node readmit b")
	mustBeOut()
	b.Skerry.Stop(t)
	b.Up(t)
	if status := b.Skerry.Wait(t); status != 1 || !strings.Contains(b.Skerry.Output(), "node readmit b") {
		t.Errorf("started again, it exits with %d:\n%s", status, b.Skerry.Output())
	}
	mustBeOut()
	a.Run(t, "skerry node readmit b")
	b.Restart(t)
	awaitAPIEndpoints(t, cluster, a, b)
}

func mustRestoreInto(t *testing.T, l *lab.Lab, lan *lab.LAN, from *lab.Node, startDatastore func(*testing.T, *lab.Host) string) {
	db, host := l.Host(t, "empty-db", lan), l.Host(t, "restored", lan)
	defer db.PowerOff(t)
	defer host.PowerOff(t)
	db.InstallDatastores(t)
	giveCertificates(t, db, host)
	mark := putMark(t, lab.Through(t, from), "moved", "to an empty one")
	host.WriteFile(t, "/var/lib/copy", from.ReadFile(t, strings.Fields(from.Run(t, "skerry snapshot save"))[1]))
	host.WriteFile(t, lab.ConfigFile, withoutAddons+clientTLS+"disable-agent: true\ndatastore-endpoint: "+startDatastore(t, db))
	const restore = "skerry snapshot restore --token shared-password /var/lib/copy"
	mustMention(t, host.Run(t, restore), "is restored into")
	mustFail(t, host, restore, "is not empty, and nothing was changed")
	restored := lab.StartServer(t, host, lab.Options{})
	mustMention(t, restored.Kubectl(t, "-n", mark.Namespace, "get", "configmap", mark.Name, "-o", "yaml"), "to an empty one")
	// A client from before must list again, and not wait for revisions that lie ahead.
	if _, err := restored.CoreV1().ConfigMaps("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: "900000"}); !apierrors.IsResourceExpired(err) {
		t.Errorf("a watch from before the restore gets %v", err)
	}
}

func TestDatastoreS3(t *testing.T) {
	datastoreTest(t)
	const secretKey = "the-buckets-secret-key"
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	s3, first, second := l.Host(t, "s3", lan), l.Host(t, "first", lan), l.Host(t, "second", lan)
	s3.InstallDatastores(t)
	giveCertificates(t, s3, first, second)
	s3.WriteFile(t, "/etc/s3.json", `{"identities":[{"name":"skerry","credentials":[{"accessKey":"skerry","secretKey":"`+secretKey+`"}],"actions":["Admin","Read","Write","List"]}]}`)
	// A copy, because the checkout may be under the /tmp that its sockets need to themselves.
	s3.Run(t, `mkdir /var/lib/s3; cp "$(command -v weed)" /var/lib/; mount -t tmpfs sockets /tmp`)
	s3.Start(t, "/var/lib/weed", "server", "-dir=/var/lib/s3", "-ip="+s3.IP().String(), "-master.volumeSizeLimitMB=32", "-volume.max=20", "-master.raftHashicorp", "-master.telemetry=false",
		"-s3", "-s3.config=/etc/s3.json", "-s3.cert.file=/etc/tls/server.crt", "-s3.key.file=/etc/tls/server.key")
	lab.Eventually(t, "the bucket", func() error {
		_, err := s3.Exec("curl", "-fsS", "-m", "5", "-X", "PUT", "--cacert", "/etc/tls/ca.crt", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "skerry:"+secretKey,
			"-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "https://"+s3.Addrs().At(8333)+"/backups")
		return err
	})
	config := withoutAddons + "disable-agent: true\ncluster-init: true\netcd-s3: true\netcd-s3-endpoint: " + s3.Addrs().At(8333) +
		"\netcd-s3-endpoint-ca: /etc/tls/ca.crt\netcd-s3-bucket: backups\netcd-s3-folder: home/cluster\netcd-s3-access-key: skerry\netcd-s3-secret-key: " + secretKey + "\n"
	cluster := lab.StartServer(t, first, lab.Options{Config: config + "etcd-snapshot-schedule-cron: '@every 4s'\netcd-s3-retention: 2"})
	cluster.Server.WaitStarted(t)
	mark := putMark(t, cluster, "before", "from etcd")

	t.Run("the schedule uploads and prunes", func(t *testing.T) { awaitRetention(t, first, "s3://backups/home/cluster") })
	t.Run("a wrong key fails the upload, and the local copy stays", func(t *testing.T) {
		mustFail(t, first, "skerry snapshot save --s3-secret-key wrong", `Saved /var/lib/skerry/server/db/snapshots/on-demand-first-`, `error: the bucket backups at .* signature`)
		mustNotLeak(t, cluster.Server, secretKey)
	})
	t.Run("a new machine restores from the bucket", func(t *testing.T) {
		location := strings.Fields(first.Run(t, "skerry snapshot save --name last"))[3]
		first.PowerOff(t)
		second.WriteFile(t, lab.ConfigFile, config)
		mustMention(t, second.Run(t, "skerry snapshot list"), location)
		mustFail(t, second, "skerry snapshot restore last-first-1.snapshot", `error: there is no snapshot`)
		mustMention(t, second.Run(t, "skerry server --cluster-reset --token "+cluster.Token+" --cluster-reset-restore-path "+location), "restored into embedded etcd")
		restored := lab.StartServer(t, second, lab.Options{})
		mustHaveMark(t, restored, mark)
		awaitMembers(t, restored.Server)
		second.Run(t, "skerry snapshot delete "+location[strings.LastIndex(location, "/")+1:]+"; ! skerry snapshot list | grep last-")
	})
}

// strace makes every sync take 20 ms, as on an SD card, and shows that there is one for each commit.
func TestDatastoreSQLiteOnASlowDisk(t *testing.T) {
	datastoreTest(t)
	const objectBytes, writers, updates = 16 << 10, 4, 1000
	l := lab.New(t)
	host := l.Host(t, "server", l.LAN(t, "192.168.1.0/24"))
	host.InstallDatastores(t)
	cluster := lab.StartServer(t, host, lab.Options{
		Config:  withoutAddons + "disable-agent: true",
		Wrapper: strings.Fields("strace -f -qq -y --seccomp-bpf -o /var/lib/syncs -e signal=none -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=20ms"),
	})
	number := func(t *testing.T, script string) int {
		return succeed(strconv.Atoi(strings.TrimSpace(host.Run(t, script))))(t)
	}
	update := func(name string, size int) error {
		_, err := cluster.CoreV1().ConfigMaps("kube-system").Patch(t.Context(), name, types.MergePatchType,
			fmt.Appendf(nil, `{"data":{"text":"%s%d"}}`, strings.Repeat("x", size), time.Now().UnixNano()), metav1.PatchOptions{})
		return err
	}

	t.Run("under steady churn the database and its log stay bounded, and each commit is synced", func(t *testing.T) {
		done := make(chan error, writers)
		for writer := range writers {
			name := putMark(t, cluster, "churn-"+strconv.Itoa(writer), "").Name
			go func() {
				var err error
				for i := 0; i < updates && err == nil; i++ {
					err = update(name, objectBytes)
				}
				done <- err
			}()
		}
		var database, log int
		for left, pace := writers, time.Tick(time.Second); left > 0; {
			select {
			case err := <-done:
				if left--; err != nil {
					t.Error(err)
				}
			case <-pace:
				database, log = max(database, number(t, "stat -c %s "+dbDir+"/state.db")), max(log, number(t, "stat -c %s "+dbDir+"/state.db-wal"))
			}
		}
		// Each revision holds the object twice, as it is and as it was.
		written := 2 * objectBytes * writers * updates
		t.Logf("after %d MiB the database has reached %d MiB, and its log %d", written>>20, database>>20, log>>20)
		if database > 96<<20 || log > 32<<20 {
			t.Error("that is not bounded")
		}
		if syncs := number(t, "grep -c state.db-wal /var/lib/syncs"); syncs < writers*updates {
			t.Errorf("the log was synced %d times for %d commits", syncs, writers*updates)
		}
	})
	t.Run("a backlog is an active problem", func(t *testing.T) {
		reader := host.Start(t, "sqlite3", dbDir+"/state.db", "BEGIN", "SELECT count(*) FROM kine", ".shell echo reading; exec sleep 600")
		reader.WaitFor(t, "reading")
		for range 40 {
			if err := update("churn-0", 500<<10); err != nil {
				t.Fatal(err)
			}
		}
		cluster.Server.Skerry.WaitFor(t, "the datastore grows, because a reader")
		reader.Kill(t)
		cluster.Server.Skerry.WaitFor(t, "cleared: the datastore grows")
	})
}

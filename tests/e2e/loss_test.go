package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

const bareServer = "disable-agent: true\ndisable-scheduler: true\ndisable: coredns,servicelb,traefik,metrics-server\n"

// commandsIn returns the commands in the last line that a server printed.
func commandsIn(t *testing.T, output string) (commands []string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(output), "\n")
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(lines[len(lines)-1], -1) {
		commands = append(commands, match[1])
	}
	if len(commands) == 0 {
		t.Fatalf("there is no command in: %s", output)
	}
	return commands
}

// mustNotStart starts a stopped server, sees it refuse, and returns the commands that it advises.
func mustNotStart(t *testing.T, server *lab.Node, cause string) []string {
	t.Helper()
	server.Up(t)
	if status := server.Skerry.Wait(t); status != 1 {
		t.Fatalf("it ended with %d", status)
	}
	mustMention(t, server.Skerry.Output(), cause)
	return commandsIn(t, server.Skerry.Output())
}

func awaitSnapshots(t *testing.T, host *lab.Host, name string, count int) {
	t.Helper()
	lab.Eventually(t, strconv.Itoa(count)+" snapshots named "+name, func() error {
		list := host.Run(t, "skerry snapshot list")
		return lab.Expect(strings.Count(list, "\n"+name+"-") == count, "there are:\n%s", list)
	})
}

func TestAServerKeepsItsCluster(t *testing.T) {
	t.Parallel()
	const database, token = dbDir + "/state.db", lab.DataDir + "/server/token"
	l := lab.New(t)
	cluster := lab.StartServer(t, l.Host(t, "a", l.LAN(t, "192.168.1.0/24")), lab.Options{
		Config: bareServer + "token: t\netcd-snapshot-dir: /var/lib/backups\netcd-snapshot-retention: 1\netcd-snapshot-schedule-cron: '@every 24h'",
	})
	server := cluster.Server
	server.WaitStarted(t)
	mark := putMark(t, cluster, "kept", "in every snapshot")
	oldest := strings.Fields(server.Run(t, "skerry snapshot save"))[1]

	step(t, "a snapshot follows the first start and a new token", func(t *testing.T) {
		awaitSnapshots(t, server.Host, "etcd-snapshot", 1)
		mustMention(t, server.Run(t, "skerry token rotate"), "Saved /var/lib/backups/token-rotated-a-")
	})
	rotated := server.ReadFile(t, token)
	step(t, "a database that is removed while in use takes no more writes", func(t *testing.T) {
		server.Run(t, "rm "+database)
		mustFail(t, server.Host, "skerry kubectl -n kube-system create configmap late")
		server.Skerry.Wait(t)
		mustMention(t, server.Skerry.Output(), "state.db takes no more writes.*`skerry snapshot restore /var/lib/backups/")
	})
	step(t, "a missing, empty or cut database is refused, and its remedy brings the cluster back", func(t *testing.T) {
		mustNotStart(t, server, "has had a cluster, but its database "+database+" is empty or missing")
		server.Run(t, "touch "+database)
		restore := mustNotStart(t, server, "is empty or missing.*on-demand-a-")[0]
		server.Run(t, restore+"; truncate -s $(($(stat -c %s "+database+") / 2)) "+database)
		server.Run(t, mustNotStart(t, server, database+" takes no more writes: it is damaged")[0])
		server.Restart(t)
		mustHaveMark(t, cluster, mark)
	})
	step(t, "a snapshot from before the rotation restores, keeps the new token, and an upgrade saves it first", func(t *testing.T) {
		server.Skerry.Stop(t)
		server.Run(t, "skerry snapshot restore "+oldest+`; sed -i 's/+skerry[^"]*/+skerry.0 earlier/' `+lab.DataDir+"/server/version.json")
		server.Restart(t)
		mustHaveMark(t, cluster, mark)
		awaitSnapshots(t, server.Host, "before-upgrade", 1)
		if server.ReadFile(t, token) != rotated {
			t.Error("the restore has undone the rotation")
		}
	})
	step(t, "a database that has lost its last writes says so, and its revisions go on", func(t *testing.T) {
		server.Skerry.Stop(t)
		server.Run(t, "mkdir /var/lib/copy; cp "+database+" "+database+"-wal /var/lib/copy/")
		server.Restart(t)
		lost := putMark(t, cluster, "lost", "after the copy")
		lab.Eventually(t, "the revision to be noted", func() error {
			_, err := server.Exec("sh", "-c", "test $(cat "+database+"-revision) -ge "+lost.ResourceVersion)
			return err
		})
		server.Skerry.Stop(t)
		server.Run(t, "cp /var/lib/copy/* "+dbDir+"; : >"+token)
		server.Restart(t)
		mustMention(t, server.Skerry.Output(), "had lost its last writes")
		before, after := lost.ResourceVersion, putMark(t, cluster, "lost", "again").ResourceVersion
		if succeed(strconv.Atoi(after))(t) < succeed(strconv.Atoi(before))(t)+1000 || server.ReadFile(t, token) != rotated {
			t.Errorf("the revision went from %s to %s, or the token is not back", before, after)
		}
	})
	step(t, "a new cluster is made when asked for, and prunes none of the old one's snapshots", func(t *testing.T) {
		server.Skerry.Stop(t)
		before := server.Run(t, "rm "+database+"; sha256sum /var/lib/backups/*")
		server.Run(t, mustNotStart(t, server, "for a new, empty cluster instead")[1])
		server.Restart(t)
		awaitSnapshots(t, server.Host, "etcd-snapshot", 2)
		server.Run(t, "skerry snapshot save --name etcd-snapshot; skerry snapshot prune --name etcd-snapshot")
		awaitSnapshots(t, server.Host, "etcd-snapshot", 2)
		succeed(server.ExecInput(before, "sha256sum", "--check"))(t)
	})
}

func TestAServerWhoseDataIsOutOfReachMakesNoNewCluster(t *testing.T) {
	t.Parallel()
	const mount = "mount --bind /var/lib/disk /var/lib/mnt"
	l := lab.New(t)
	host := l.Host(t, "a", l.LAN(t, "192.168.1.0/24"))
	host.Run(t, "mkdir /var/lib/disk /var/lib/mnt; "+mount)
	server := lab.NewNode(t, host, lab.Options{Config: bareServer + "data-dir: /var/lib/mnt/skerry"}, "server")
	server.Up(t)
	server.WaitStarted(t)
	server.Skerry.Stop(t)

	host.Run(t, "umount /var/lib/mnt")
	mustNotStart(t, server, "keeps its cluster in /var/lib/mnt/skerry, but nothing is mounted at /var/lib/mnt")
	host.Run(t, "test ! -e /var/lib/mnt/skerry/server; "+mount)
	server.Options.Config = bareServer
	mustNotStart(t, server, "its configuration no longer says so; set data-dir: /var/lib/mnt/skerry; for a new")

	host.Run(t, "mkdir -p "+lab.DataDir+"; cp -a /var/lib/mnt/skerry/format /var/lib/mnt/skerry/server "+lab.DataDir)
	host.Run(t, mustNotStart(t, server, "its configuration no longer says so; .*go on with the copy")[0])
	server.Up(t)
	server.WaitStarted(t)
}

func TestRecoveryOneOldFileChangesNoSettings(t *testing.T) {
	longRecoveryTest(t)
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	cluster := lab.StartServer(t, l.Host(t, "a", lan), lab.Options{Config: bareServer + "cluster-init: true\n"})
	a, b := cluster.Server, cluster.JoinServer(t, l.Host(t, "b", lan), lab.Options{Config: bareServer})
	awaitMembers(t, a, b)
	class := func() (string, error) {
		class, err := cluster.StorageV1().StorageClasses().Get(t.Context(), "local-path", metav1.GetOptions{})
		return string(class.UID), err
	}
	var made string
	lab.Eventually(t, "the local-path class", func() (err error) {
		made, err = class()
		return err
	})
	leader := succeed(cluster.CoordinationV1().Leases("kube-system").Get(t.Context(), "skerry", metav1.GetOptions{}))(t)
	first, second := a, b
	if *leader.Spec.HolderIdentity == b.Name {
		first, second = b, a
	}
	restartWithout := func(server *lab.Node) {
		server.Options.Config = strings.Replace(server.Options.Config, "disable: ", "disable: local-storage,", 1)
		server.Restart(t)
	}

	restartWithout(first)
	first.Skerry.WaitFor(t, "the cluster keeps its values until every server")
	// Once a leader has applied a new manifest, it has run its other units too.
	for _, server := range cluster.Nodes {
		server.WriteFile(t, lab.DataDir+"/server/manifests/led.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: led}}")
	}
	lab.Eventually(t, "a leader", func() error {
		_, err := cluster.CoreV1().Namespaces().Get(t.Context(), "led", metav1.GetOptions{})
		return err
	})
	if now, err := class(); err != nil || now != made {
		t.Fatalf("one server's file has removed the class: %v", err)
	}

	restartWithout(second)
	lab.Eventually(t, "the class to go once both agree", func() error {
		_, err := class()
		return lab.Expect(apierrors.IsNotFound(err), "asking for it gives %v", err)
	})
}

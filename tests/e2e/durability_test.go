package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"skerry/tests/lab"
)

var (
	rounds = flag.Int("rounds", 3, "faults that each datastore goes through")
	seed   = flag.Uint64("seed", 1, "chooses the faults and their victims")
)

const (
	ledgerNamespace = "kube-node-lease" // It exists from the start.
	dbDir           = lab.DataDir + "/server/db"
	// With no cache, a watch resumes from the datastore's own history after a restart.
	// A snapshot that fell due on a full disk would stay a finding until its next try, which is minutes later.
	durableConfig = "disable-agent: true\ndisable-scheduler: true\ndisable: coredns,servicelb,traefik,metrics-server,local-storage\n" +
		"egress-selector-mode: cluster\nkube-apiserver-arg: watch-cache-sizes=configmaps#0\netcd-snapshot-schedule-cron: 0 0 29 2 *\n"
)

// ledger is what the servers have acknowledged, and what a watch has seen.
type ledger struct {
	mu           sync.Mutex
	acknowledged map[string]string // resource versions by name
	seen         map[string]string
}

// outlet is one server as a client elsewhere uses it.
type outlet struct {
	*lab.Node
	maps           typedcorev1.ConfigMapInterface
	writes, faults atomic.Int64
}

func (l *ledger) write(ctx context.Context, to *outlet, writer int) {
	pace := time.Tick(50 * time.Millisecond)
	for n := 0; ctx.Err() == nil; n++ {
		name := fmt.Sprintf("write-%d-%d", writer, n)
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		made, err := to.maps.Create(try, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"name": name}}, metav1.CreateOptions{})
		cancel()
		if err != nil {
			to.faults.Add(1)
		} else {
			l.mu.Lock()
			l.acknowledged[name] = made.ResourceVersion
			l.mu.Unlock()
			to.writes.Add(1)
		}
		<-pace
	}
}

// watch never lists: it goes on from the last revision that it saw, at one server after another.
func (l *ledger) watch(ctx context.Context, t *testing.T, outlets []*outlet, from string) {
	last, _ := strconv.ParseInt(from, 10, 64) // The API gives a number.
	pace := time.Tick(100 * time.Millisecond)
	for n := 0; ctx.Err() == nil; n++ {
		<-pace
		try, cancel := context.WithTimeout(ctx, 5*time.Second)
		watcher, err := outlets[n%len(outlets)].maps.Watch(try, metav1.ListOptions{ResourceVersion: strconv.FormatInt(last, 10)})
		if err != nil {
			cancel()
			continue
		}
		for event := range watcher.ResultChan() {
			object, ok := event.Object.(*corev1.ConfigMap)
			if event.Type == watch.Error || !ok {
				if err := apierrors.FromObject(event.Object); apierrors.IsResourceExpired(err) {
					t.Errorf("the watch cannot go on from %d: %v", last, err)
					cancel()
					return
				}
				break
			}
			revision, _ := strconv.ParseInt(object.ResourceVersion, 10, 64) // The API gives a number.
			if revision <= last {
				t.Errorf("the watch saw %s at %d after %d", object.Name, revision, last)
			}
			last = revision
			l.mu.Lock()
			l.seen[object.Name] = object.ResourceVersion
			l.mu.Unlock()
		}
		cancel()
	}
}

func (l *ledger) check(t *testing.T, outlets []*outlet) {
	lab.Eventually(t, "the watch to see every acknowledged write", func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for name, version := range l.acknowledged {
			if l.seen[name] != version {
				return fmt.Errorf("%s was acknowledged at %s, and seen at %q", name, version, l.seen[name])
			}
		}
		return nil
	})
	for _, server := range outlets {
		var list *corev1.ConfigMapList
		lab.Eventually(t, "a list from "+server.Name, func() (err error) {
			list, err = server.maps.List(t.Context(), metav1.ListOptions{})
			return err
		})
		stored := map[string]string{}
		for _, item := range list.Items {
			stored[item.Data["name"]] = item.ResourceVersion
		}
		for name, version := range l.acknowledged {
			if stored[name] != version {
				t.Fatalf("%s was acknowledged at %s, and %s has it at %q", name, version, server.Name, stored[name])
			}
		}
	}
	t.Logf("all %d acknowledged writes are there, and were seen in order", len(l.acknowledged))
}

func awaitMore(t *testing.T, what string, counter *atomic.Int64, more int64) {
	t.Helper()
	want := counter.Load() + more
	lab.Eventually(t, what, func() error { return lab.Expect(counter.Load() >= want, "there are %d of %d", counter.Load(), want) })
}

// Each fault lasts until a writer has felt it.
var faults = []struct {
	name    string
	inflict func(t *testing.T, victim *outlet, all []*outlet)
}{
	{"kill -9", func(t *testing.T, victim *outlet, _ []*outlet) {
		victim.Crash(t)
		awaitMore(t, "a write to fail", &victim.faults, 1)
		victim.Up(t)
	}},
	{"partition", func(t *testing.T, victim *outlet, all []*outlet) {
		victim.NICs[0].Unplug(t)
		awaitMore(t, "writes to fail", &victim.faults, 2)
		for _, other := range all {
			if other != victim {
				awaitMore(t, "writes through "+other.Name, &other.writes, 5)
			}
		}
		victim.NICs[0].Plug(t)
	}},
	{"full disk", func(t *testing.T, victim *outlet, _ []*outlet) {
		victim.Run(t, "! cat /dev/zero >"+dbDir+"/filler")
		// Both datastores have room in hand, which has to be used up.
		lab.Eventually(t, "the disk to refuse a write", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			_, err := victim.maps.Patch(ctx, "ballast", "application/merge-patch+json",
				fmt.Appendf(nil, `{"data":{"text":"%s%d"}}`, strings.Repeat("x", 900<<10), time.Now().UnixNano()), metav1.PatchOptions{})
			return lab.Expect(err != nil, "it took another")
		})
		mustMention(t, printedBy(t, victim.Host, "skerry", "doctor"), "disk-full: the disk that holds "+dbDir)
		victim.Run(t, "rm "+dbDir+"/filler")
	}},
	{"kill -9 of every server", func(t *testing.T, _ *outlet, all []*outlet) {
		for _, server := range all {
			server.Crash(t)
		}
		for _, server := range all {
			server.Up(t)
		}
	}},
}

func TestNothingAcknowledgedIsLost(t *testing.T) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { runRounds(t, "", "a") })
	t.Run("etcd", func(t *testing.T) { runRounds(t, "cluster-init: true", "a", "b", "c") })
}

func runRounds(t *testing.T, config string, names ...string) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	var cluster *lab.Cluster
	publisher := l.NewPublisher(t)
	for _, name := range names {
		host := l.Host(t, name, lan)
		if *rounds >= maintenanceRounds {
			ownBinary(t, host)
		}
		// Each full disk leaves its ballast in etcd's log, so a long run needs a larger one.
		host.Run(t, fmt.Sprintf("mkdir -p %[1]s; echo 1 >%s/format; mount -t tmpfs -o size=%dm,mode=700 disk %[1]s", dbDir, lab.DataDir, 512+16**rounds))
		if cluster == nil {
			cluster = lab.StartServer(t, host, lab.Options{Config: publisher.Config() + durableConfig + config})
		} else {
			cluster.JoinServer(t, host, lab.Options{Config: publisher.Config() + durableConfig})
		}
	}
	client := l.Host(t, "client", lan)
	var outlets []*outlet
	for _, server := range cluster.Nodes {
		server.WaitStarted(t)
		access := rest.CopyConfig(cluster.Config)
		access.Host, access.Dial = "https://"+server.Addrs().At(6443), client.DialContext
		outlets = append(outlets, &outlet{Node: server, maps: kubernetes.NewForConfigOrDie(access).CoreV1().ConfigMaps(ledgerNamespace)})
	}
	first := succeed(outlets[0].maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "ballast"}}, metav1.CreateOptions{}))(t)

	book := &ledger{acknowledged: map[string]string{}, seen: map[string]string{}}
	var watcher, writers sync.WaitGroup
	watching, stopWatching := context.WithCancel(t.Context())
	writing, stopWriting := context.WithCancel(watching)
	defer func() {
		stopWatching()
		writers.Wait()
		watcher.Wait()
	}()
	watcher.Go(func() { book.watch(watching, t, outlets, first.ResourceVersion) })
	for writer := range 3 {
		writers.Go(func() { book.write(writing, outlets[writer%len(outlets)], writer) })
	}
	random := rand.New(rand.NewPCG(*seed, uint64(len(names))))
	flowing := func() {
		for _, server := range outlets {
			wanted := server.writes.Load() + 10 + random.Int64N(20)
			lab.Probe(t, client, "writes through "+server.Name, func() error {
				return lab.Expect(server.writes.Load() >= wanted, "too few have been acknowledged")
			})
		}
	}
	for round := range *rounds {
		flowing()
		// The first rounds have one fault of each kind.
		fault, victim := faults[random.IntN(len(faults))], outlets[random.IntN(len(outlets))]
		if round < len(faults) {
			fault = faults[round]
		}
		t.Logf("seed %d, round %d: %s on %s", *seed, round+1, fault.name, victim.Name)
		fault.inflict(t, victim, outlets)
		if round%10 == 9 { // A crash is a finding for half a minute, so not after every round.
			flowing()
			cluster.WaitHealthy(t)
		}
	}
	if flowing(); *rounds >= maintenanceRounds {
		maintain(t, publisher, outlets[random.IntN(len(outlets))], outlets)
		flowing()
	}
	stopWriting()
	writers.Wait()
	book.check(t, outlets)
}

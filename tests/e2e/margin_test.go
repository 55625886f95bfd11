package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

const (
	noticeLimit = 30 * time.Second
	lastVoter   = "2 of 3 voters answer; the next failure stops the cluster"
)

// awaitMemberList waits until `member list`, which must answer soon each time, matches every pattern.
func awaitMemberList(t *testing.T, server *lab.Node, patterns ...string) {
	t.Helper()
	lab.Eventually(t, "the member list of "+server.Name, func() error {
		started := time.Now()
		out, err := server.Exec("skerry", "member", "list")
		if took := time.Since(started); took > 6*time.Second {
			return fmt.Errorf("it took %v: %w", took, lab.ErrHopeless)
		}
		for _, pattern := range patterns {
			matches := regexp.MustCompile(pattern).MatchString(out)
			err = errors.Join(err, lab.Expect(matches, "%q is not in:\n%s", pattern, out))
		}
		return err
	})
}

// awaitServerProblem waits until each server's problems with this code match the pattern, and returns the last's.
func awaitServerProblem(t *testing.T, until time.Time, code, pattern string, servers ...*lab.Node) (text string) {
	t.Helper()
	for _, server := range servers {
		lab.Within(t, time.Until(until), code+" on "+server.Name, func() error {
			status, _, err := askSkerry[struct{ Problems []finding }](server.Host, "skerry status")
			text = ""
			for _, problem := range status.Problems {
				if problem.Code == code {
					text += problem.Cause + "; " + problem.Remedy + "\n"
				}
			}
			matches := regexp.MustCompile(pattern).MatchString(text)
			return errors.Join(err, lab.Expect(matches, "it has %+v", status.Problems))
		})
	}
	return text
}

func inTimeToNotice() time.Time { return time.Now().Add(noticeLimit) }

func TestDatastoreMargin(t *testing.T) {
	datastoreTest(t)
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	options := lab.Options{Config: withoutAddons + "cluster-init: true"}
	cluster := lab.StartServer(t, l.Host(t, "a", lan), options)
	a := cluster.Server
	options.Config = withoutAddons
	b := cluster.JoinServer(t, l.Host(t, "b", lan), options)
	cluster.WaitReady(t)
	step(t, "two servers have no margin, which is no problem", func(t *testing.T) {
		awaitMemberList(t, b, `2 of 2 voters answer; the next failure stops the cluster\n$`)
		awaitServerProblem(t, inTimeToNotice(), "server-unhealthy", `^$`, a, b)
	})
	c := cluster.JoinServer(t, l.Host(t, "c", lan), options)
	cluster.WaitReady(t)
	awaitMembers(t, a, b, c)

	for hook, seen := range map[string]string{"input": "a and c cannot connect", "output": "to etcd on a and c"} {
		t.Run("new connections to TCP 2380 are dropped at "+hook, func(t *testing.T) {
			b.Run(t, fmt.Sprintf("nft add table inet admin; "+
				"nft add chain inet admin c '{ type filter hook %s priority 0; }'; "+
				"nft add rule inet admin c tcp dport 2380 ct state new drop", hook))
			awaitServerProblem(t, inTimeToNotice(), "server-unhealthy",
				`^the server b .*TCP port 2380.*2 of 3 voters.*\n$`, a, c, b)
			awaitMemberList(t, a, `(?m)^b .* healthy +partial`, seen)
			b.Run(t, "nft delete table inet admin")
			awaitServerProblem(t, inTimeToNotice(), "server-unhealthy", `^$`, a, b, c)
		})
	}
	t.Run("each server shows who differs in what", func(t *testing.T) { testDifferences(t, a, b, c) })
	step(t, "a removal that has to wait takes no running server", func(t *testing.T) {
		testHeldRemoval(t, cluster, a, b, c)
	})
	step(t, "without a quorum, also after a restart", func(t *testing.T) {
		b.PowerOff(t)
		c.Crash(t)
		patterns := []string{`1 of 3 voters .* no quorum`, `b: it does not answer`, `c: its host refuses`}
		awaitMemberList(t, a, patterns...)
		a.Skerry.Stop(t)
		a.Up(t)
		awaitMemberList(t, a, patterns...)
	})
}

func testDifferences(t *testing.T, a, b, c *lab.Node) {
	const file = lab.DataDir + "/server/manifests/shop.yaml"
	const shop = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {v: '%d'}}\n"
	for server, version := range map[*lab.Node]int{a: 1, b: 2, c: 1} {
		server.WriteFile(t, file, fmt.Sprintf(shop, version))
	}
	c.Options.Args = []string{"--service-node-port-range=20000-21000", "--kube-apiserver-arg=event-ttl=2h"}
	c.Restart(t)
	awaitServerProblem(t, inTimeToNotice(), "servers-disagree",
		`service-node-port-range is "20000-21000" on c and "30000-`, a, b)
	awaitServerProblem(t, time.Now().Add(2*noticeLimit), "manifests-differ",
		`shop.yaml on b is not the same as on a and c`, a, b, c)
	awaitMemberList(t, a, `b: shop.yaml`, `c: service-node-port-range`,
		`c: kube-apiserver-arg on c is not the same as on a and b`)
	b.WriteFile(t, file, fmt.Sprintf(shop, 1))
	c.Options.Args = nil
	c.Restart(t)
	awaitMemberList(t, a, `survives one failure\n$`)
	awaitServerProblem(t, inTimeToNotice(), "manifests-differ", `^$`, a, b, c)
}

func testHeldRemoval(t *testing.T, cluster *lab.Cluster, a, b, c *lab.Node) {
	mustFail(t, a.Host, "skerry member keep c", `error: no removal of c is pending`)
	b.PowerOff(t)
	mustFail(t, a.Host, "skerry member remove c",
		`error: removing c would cost the quorum, since there is no answer from b`)
	lab.Eventually(t, "the deletion", func() error {
		return cluster.CoreV1().Nodes().Delete(t.Context(), "c", metav1.DeleteOptions{})
	})
	awaitServerProblem(t, time.Now().Add(3*noticeLimit), "removal-pending", `c is on hold.*member keep c`, a, c)
	b.PowerOn(t)
	b.Restart(t)
	awaitServerProblem(t, inTimeToNotice(), "removal-pending", `c is on hold`, b)
	// etcd allows the removal 5 s after b's return.
	for until := time.Now().Add(15 * time.Second); time.Now().Before(until); {
		awaitMemberList(t, a, `3 of 3 voters`, `(?m)^c .*removal pending`)
	}
	mustMention(t, b.Run(t, "skerry member keep c"), "Cancelled")
	awaitServerProblem(t, inTimeToNotice(), "removal-pending", `^$`, a, b, c)
	awaitMembers(t, a, b, c)
}

func TestDatastoreBindAddressOnAPrivateLink(t *testing.T) {
	datastoreTest(t)
	l := lab.New(t)
	home, link := l.LAN(t, "192.168.1.0/24"), l.LAN(t, "10.9.0.0/24")
	host := l.Host(t, "server", home, link)
	public := l.Router(t, "router", home, l.LAN(t, "203.0.113.0/24"), lab.PortPreservingNAT).OneToOne(t, host)
	private := host.NICs[1].Addrs
	server := lab.NewNode(t, host, lab.Options{
		Config: fmt.Sprintf("%sbind-address: %s\nnode-external-ip: %s", withoutAddons, private, public),
	}, "server")
	server.Up(t)
	server.Skerry.WaitFor(t, "skerry agent --server https://"+private.At(6443))
	awaitMemberList(t, server, `(?m)^server +`+private.At(6443)+` +- +healthy`)
	lab.Eventually(t, "the endpoints", func() error {
		out, err := server.Exec("skerry", "kubectl", "get", "endpointslice", "kubernetes")
		return lab.Expect(strings.Contains(out, " "+private.String()+" "), "they are %s (%v)", out, err)
	})
	cached := succeed(askServerList(server))(t)
	if want := []string{private.At(6443)}; !slices.Equal(cached, want) {
		t.Errorf("nodes are told of %v, want %v", cached, want)
	}
	l.Host(t, "neighbour", link).Run(t, "curl -sk -m 5 https://"+private.At(6443))
}

func askServerList(server *lab.Node) ([]string, error) {
	var cache struct {
		Settings struct{ Servers []struct{ Addrs []string } }
	}
	out, err := server.Exec("cat", lab.DataDir+"/agent/cluster.json")
	if err := errors.Join(err, json.Unmarshal([]byte(out), &cache)); err != nil {
		return nil, err
	}
	return cache.Settings.Servers[0].Addrs, nil
}

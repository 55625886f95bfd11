package upgrade

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/pkg/joinapi"
)

const old, next = "v1.37.3+skerry.1", "v1.37.3+skerry.2"

func fleet(lasted time.Duration) Cluster {
	c := Cluster{Leader: "a", Minor: 37, MinorSettled: true, DNSSettled: true, Lasted: func(string) time.Duration { return lasted }}
	for _, name := range []string{"x", "y", "z", "a", "b"} {
		c.Machines = append(c.Machines, Machine{Name: name, Version: old, Server: name < "x", Healthy: true, Labels: map[string]string{"name": name}})
	}
	return c
}

func begin(t *testing.T, c Cluster, data map[string]string, dropped ...string) Roll {
	t.Helper()
	all := map[string]string{KeyVersion: next}
	maps.Copy(all, data)
	request, err := ParseRequest(all)
	if err != nil {
		return Roll{}.Stop(err.Error())
	}
	return Begin("id", request, c, dropped)
}

// run has every node obey at once, and returns the turns.
func run(roll Roll, c Cluster, failing string) (_ Roll, turns []string) {
	for range 50 {
		if restarting := roll.At(Restarting); len(restarting) > 0 {
			turns = append(turns, strings.Join(restarting, "+"))
		}
		for _, node := range roll.Nodes {
			order := roll.Order(node.Name)
			report := joinapi.UpgradeReport{Node: node.Name, Version: old, Roll: order.Roll, Staged: true}
			if order.Switch && node.Name == failing {
				report.Failure = "it\x1b[2Jcrashed"
			} else if order.Switch {
				report.Version = roll.Version
			}
			roll = roll.Hear(report)
		}
		if roll = roll.Advance(c); roll.Phase == Saving {
			roll.Phase = Rolling
		}
	}
	return roll, turns
}

func TestServersGoOneByOneWithTheLeaderLastAndThenAgentsInBatches(t *testing.T) {
	c := fleet(10 * time.Second)
	for _, row := range []struct {
		data           map[string]string
		failing, turns string
		summary        string
	}{
		{map[string]string{KeyBatch: "2"}, "", "b a x+y z", "finished: 5 of 5"},
		{map[string]string{KeySelector: "name in (a,b,y)"}, "", "b a y", "finished: 3 of 3"},
		{map[string]string{KeyDryRun: "true"}, "", "", "passed every check"},
		{map[string]string{KeyPaused: "true"}, "", "", "paused: 0 of 5"},
		{nil, "a", "b a", "stopped: a: it [2Jcrashed"},
	} {
		roll, turns := run(begin(t, c, row.data), c, row.failing)
		if strings.Join(turns, " ") != row.turns || !strings.Contains(roll.Summary(), row.summary) {
			t.Errorf("%v takes the turns %v: %s", row.data, turns, roll.Summary())
		}
	}
}

func TestARollWaits(t *testing.T) {
	for want, change := range map[string]func(*Cluster){
		"the server a to be healthy": func(c *Cluster) { c.Machines[3].Healthy = false },
		"CoreDNS":                    func(c *Cluster) { c.DNSSettled = false },
		"older Kubernetes":           func(c *Cluster) { c.Minor = 36 },
	} {
		c := fleet(10 * time.Second)
		roll := begin(t, c, nil)
		change(&c)
		if roll, turns := run(roll, c, ""); slices.Contains(turns, "x") || !strings.Contains(roll.Reason, want) {
			t.Errorf("after %v it waits for %q, not %q", turns, roll.Reason, want)
		}
	}
}

func TestASilentNodeStopsTheRollBeforeAnyRestarts(t *testing.T) {
	c := fleet(2 * time.Minute)
	if roll := begin(t, c, nil).Advance(c); !strings.Contains(roll.Summary(), "stopped: b: it does not answer") || len(roll.Problems()) != 1 {
		t.Error(roll.Summary())
	}
}

func TestANodeThatFailsWhileItFetchesStopsTheRoll(t *testing.T) {
	c := fleet(2 * time.Minute)
	roll := begin(t, c, map[string]string{KeyNodes: "a"}).Hear(joinapi.UpgradeReport{Node: "a", Version: old})
	if roll = roll.Advance(c); !roll.Active() {
		t.Fatal(roll.Summary())
	}
	c.Machines[3].Healthy, c.Machines[3].Down = false, time.Hour
	if roll = roll.Advance(c); !strings.Contains(roll.Summary(), "stopped: a: it is no longer Ready") {
		t.Error(roll.Summary())
	}
}

func TestARollOfPinnedServersEnds(t *testing.T) {
	const minor = "v1.38.0+skerry.1"
	c := fleet(10 * time.Second)
	c.Pinned = true
	roll := begin(t, c, map[string]string{KeyVersion: minor, KeyNodes: "a,b"})
	c.Machines[3].Version, c.Machines[4].Version = minor, minor
	if roll, _ = run(roll, c, ""); roll.Phase != Finished {
		t.Error(roll.Summary())
	}
}

func TestWhatIsRefused(t *testing.T) {
	sick, lagging := fleet(0), fleet(0)
	sick.Machines[0].Healthy, lagging.Machines[0].Version = false, "v1.34.0+skerry.1"
	const minor = "v1.38.0+skerry.1"
	pinned, rotating := fleet(0), fleet(0)
	pinned.Pinned, rotating.Rotating = true, true
	for want, roll := range map[string]Roll{
		"x is not Ready":          begin(t, sick, nil),
		"no node \"w\"":           begin(t, fleet(0), map[string]string{KeyNodes: "a, w"}),
		"emulated-version is":     begin(t, pinned, map[string]string{KeyVersion: minor}),
		"CAs are being replaced":  begin(t, rotating, nil),
		"no node is chosen":       begin(t, fleet(0), map[string]string{KeySelector: "name=w"}),
		"ahead of the server b":   begin(t, fleet(0), map[string]string{KeyNodes: "a,x"}),
		"cannot skip":             begin(t, fleet(0), map[string]string{KeyVersion: "v1.39.0+skerry.1"}),
		"cannot read its data":    begin(t, fleet(0), map[string]string{KeyVersion: "v1.36.0+skerry.1"}),
		"x runs v1.34":            begin(t, lagging, map[string]string{KeyVersion: minor, KeyNodes: "a,b"}),
		"have used things in v0":  begin(t, fleet(0), map[string]string{KeyVersion: minor}, "things in v0"),
		"no such key":             begin(t, fleet(0), map[string]string{"pause": "true"}),
		"write true or false":     begin(t, fleet(0), map[string]string{KeyPaused: "ture"}),
		"name some nodes":         begin(t, fleet(0), map[string]string{KeyNodes: ""}),
		"from 1 up":               begin(t, fleet(0), map[string]string{KeyBatch: "0"}),
		"url cannot be used; wri": begin(t, fleet(0), map[string]string{KeyURL: "https://me:secret@example.org"}),
	} {
		if roll.Phase != Stopped || !strings.Contains(roll.Reason, want) {
			t.Errorf("got %s, want %q", roll.Summary(), want)
		}
	}
	if roll := begin(t, sick, map[string]string{KeyVersion: minor, KeyNodes: "a,b,y", KeyIgnoreAPIs: "true"}, "things in v0"); !roll.Active() {
		t.Error(roll.Summary())
	}
}

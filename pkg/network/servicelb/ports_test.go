package servicelb

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/network/plan"
	"skerry/pkg/network/servicelb/model"
	"skerry/tests/lab"
)

func (n *rigNode) replan(change func(*plan.Plan)) {
	p := n.opts.Plan.Get()
	change(&p)
	n.opts.Plan.Set(p)
}

func TestKernelARestartResumesWithoutTheAPI(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b)
	r.sync(t)
	conn, err := r.lan.DialContext(t.Context(), "tcp", r.a.addrs.At(80))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	leased := func() bool {
		return strings.Contains(r.a.Run(t, "nft list map inet skerry-lb published-ipv4"), "timeout 30s")
	}
	listening := func() bool { return r.a.Run(t, "ss -Hltn sport = :80") != "" }

	r.a.in(t, func() { Resume(r.a.runDir, r.a.opts.Log).Release() })
	if leased() || !listening() {
		t.Error("a second skerry disturbed the first")
	}
	r.a.in(t, r.a.opts.Held.Release)
	if !leased() || listening() {
		t.Errorf("after a stop: leased %v, listening %v", leased(), listening())
	}
	r.services = nil
	r.a.start(t)
	if leased() || !listening() {
		t.Errorf("after a start: leased %v, listening %v", leased(), listening())
	}
	r.sync(t)
	wantAnswerOn(t, conn, r.b.pod)

	r.a.Run(t, "nft flush ruleset; ip link delete skerry-lb; ip rule flush; ip rule add pref 32766 table main")
	r.a.tick(t)
	r.lan.expect(t, r.a.addrs, 80, r.b.pod, r.lan.addrs...)
}

func TestKernelASavedRulesetLoadsAgain(t *testing.T) {
	r := newRig(t)
	service := r.publish(80, r.a, r.b)
	service.Spec.SessionAffinity, service.Spec.LoadBalancerSourceRanges = "ClientIP", []string{"192.168.1.0/24"}
	r.sync(t)
	r.a.Run(t, "saved=$(nft list ruleset); nft flush ruleset; echo \"$saved\" | nft -f -")
	if answer, err := r.lan.Ask("tcp", r.a.addrs.At(80)); err != nil || answer.Client != r.lan.addrs[0] {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestKernelAHoldersPortWaitsForItAfterAReboot(t *testing.T) {
	r := newRig(t)
	stop := r.a.serve(t, ":80")
	r.publish(80, r.b)
	r.sync(t)
	for _, client := range []*machine{r.lan, r.a.machine, r.b.machine} {
		client.expect(t, r.a.addrs, 80, r.a.machine)
	}
	r.lan.expect(t, r.c.addrs, 80, r.b.pod)
	socket := model.Socket{Addr: r.a.addrs[0], Port: model.Port{Protocol: "TCP", Number: 80}}
	if holder := r.a.loop.held[socket]; holder.PID != os.Getpid() {
		t.Errorf("the holder is %v", holder)
	}
	stop()
	heldAfter := func(wait time.Duration) (held bool) {
		r.a.in(t, func() {
			_, held = r.a.opts.Held.sockets.Sync(model.Sockets{Narrow: []model.Socket{socket}}, nil, time.Now().Add(wait))[socket]
		})
		return held
	}
	if !heldAfter(0) || heldAfter(17*time.Second) {
		t.Error("a freed port does not wait for 15 s")
	}

	r.a.in(t, r.a.opts.Held.Release)
	r.a.runDir = t.TempDir()
	r.a.start(t)
	if !heldAfter(2*time.Minute) || heldAfter(bootGrace+time.Second) {
		t.Error("after a reboot the port does not wait for its holder")
	}
}

func TestKernelDisablingRemovesEverything(t *testing.T) {
	r := newRig(t)
	const footprint = "nft list ruleset; ip -o link | cut -d: -f2; ip rule; ip -6 rule; ss -Hltnu"
	before := r.a.Run(t, footprint)
	r.publish(80, r.b)
	r.sync(t)
	r.a.replan(func(p *plan.Plan) { p.Cluster.Disabled = []config.Component{config.ServiceLB} })
	r.a.in(t, func() {
		r.a.loop.remove(r.a.opts.Plan.Get())
		r.a.opts.Held.Release()
	})
	r.a.start(t)
	lab.Eventually(t, "the node to be as it was", func() error {
		after := r.a.Run(t, footprint)
		return lab.Expect(after == before, "it was\n%s\nand is\n%s", before, after)
	})
	if len(r.a.object.Annotations) > 0 {
		t.Errorf("the node still reports %v", r.a.object.Annotations)
	}
}

func TestKernelWithoutNFTablesTheNodeWarns(t *testing.T) {
	r := newRig(t)
	r.a.replan(func(p *plan.Plan) { p.Firewall.NFTables = false })
	r.publish(80, r.a)
	r.sync(t)
	if tables := r.a.Run(t, "nft list tables"); tables != "" || r.a.Run(t, "ss -Hltn sport = :80") == "" {
		t.Errorf("the node has tables %q, or no listener", tables)
	}
	if !slices.ContainsFunc(r.a.opts.Problems.Active(), func(p health.Problem) bool { return p.Code == "servicelb-userspace" }) {
		t.Errorf("the node says %v", r.a.opts.Problems.Active())
	}
	r.lan.expect(t, r.b.addrs, 80, r.a.pod, r.b.addrs...)
}

func TestKernelABlockedReturnPathFallsBackToMasquerading(t *testing.T) {
	r := newRig(t)
	r.publish(80, r.b)
	r.publish(81, r.c)
	r.sync(t)
	r.c.Run(t, "sysctl -qw net.ipv4.conf.all.arp_ignore=2")
	awaitSilent := func(want ...string) {
		lab.Eventually(t, "the probes", func() error {
			r.a.loop.warnings.Period = 0
			r.a.tick(t)
			return lab.Expect(slices.Equal(r.a.loop.silent, want), "%v are silent", r.a.loop.silent)
		})
	}
	r.b.Run(t, "nft 'add table inet host; add chain inet host in { type filter hook input priority 0; }; add rule inet host in udp dport 8473 drop'")
	awaitSilent("b")
	r.lan.expect(t, r.a.addrs, 80, r.b.pod, r.a.addrs...)
	r.lan.expect(t, r.a.addrs, 81, r.c.pod, r.lan.addrs...)
	if problems := r.a.opts.Problems.Active(); len(problems) != 1 || !strings.Contains(problems[0].Error(), "UDP port 8473") {
		t.Errorf("the node says %v", problems)
	}
	r.b.Run(t, "nft delete table inet host")
	awaitSilent()
	r.lan.expect(t, r.a.addrs, 80, r.b.pod, r.lan.addrs...)
}

func TestAStartingChildDoesNotKeepTheLock(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	first, second := Resume(dir, log), Resume(dir, log)
	if err := first.take(); err != nil {
		t.Fatal(err)
	}
	inherited, err := syscall.Dup(int(first.lock.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	first.Release()
	if err := errors.Join(second.take(), syscall.Close(inherited)); err != nil {
		t.Errorf("straight after a release: %v", err)
	}
	second.Release()
}

package footprint

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

// Go collects at least every two minutes, so the window holds a whole cycle.
const warmUp, window, interval = 50 * time.Second, 2 * time.Minute, 5 * time.Second

// idle is a host's mean use over the window.
type idle struct {
	anonymous float64
	// cpu is in percent of one core.
	cpu float64
	// parts has the anonymous memory of each of processes.
	parts [len(processes)]float64
}

// processes are the parts of a node, and their command lines under either contender.
var processes = [...]struct{ name, pattern string }{
	{"supervisor", `^skerry (server|agent)`},
	{"control-plane", `^(skerry internal control-plane|etcd|kube-(apiserver|controller-manager|scheduler))`},
	{"kubelet", `^(skerry/kubelet|kubelet|kube-proxy)`},
	{"containerd", `^(skerry internal )?containerd( |$)`},
	{"pods", `containerd-shim|pause$|^probe serve|^/coredns`},
}

func watchIdle(b *testing.B, hosts []*lab.Host) []idle {
	const count = float64(window / interval)
	time.Sleep(warmUp)
	uses, before, started := make([]idle, len(hosts)), make([]time.Duration, len(hosts)), time.Now()
	for i, host := range hosts {
		before[i] = host.CPUTime(b)
	}
	for range int(count) {
		time.Sleep(interval)
		for i, host := range hosts {
			uses[i].anonymous += host.Memory("").Anonymous / count
			for n, process := range processes {
				uses[i].parts[n] += host.Memory(process.pattern).Anonymous / count
			}
		}
	}
	for i, host := range hosts {
		uses[i].cpu = 100 * float64(host.CPUTime(b)-before[i]) / float64(time.Since(started))
	}
	return uses
}

func each(uses []idle, pick func(idle) float64) (values []float64) {
	for _, use := range uses {
		values = append(values, pick(use))
	}
	return values
}

func reportParts(b *testing.B, name string, uses []idle) {
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		for n, process := range processes {
			if memory := figure.Median(each(uses, func(use idle) float64 { return use.parts[n] })); memory > 0 {
				b.ReportMetric(memory, process.name+"-MiB")
			}
		}
	})
}

// BenchmarkIdle runs three of each side by side: skerry, the baseline, and agents with no pod.
func BenchmarkIdle(b *testing.B) {
	const copies = 3
	l := lab.New(b)
	lan := l.LAN(b, "192.168.1.0/24")
	cluster := lab.StartServer(b, l.Host(b, "server", lan), lab.Options{Config: defaults})
	cluster.WaitReady(b)
	var agents []*lab.Host
	for i := range copies {
		agents = append(agents, cluster.Join(b, l.Host(b, fmt.Sprint("agent-", i), lan), lab.Options{}).Host)
	}
	cluster.WaitReady(b)
	var sides [2][]*lab.Host
	inTurn(copies, func(side int) { sides[side] = append(sides[side], newSite(b, l, side).host) })

	uses := watchIdle(b, slices.Concat(sides[0], sides[1], agents))
	ours, theirs, agent := uses[:copies], uses[copies:2*copies], uses[2*copies:]
	anonymous, cpu := func(use idle) float64 { return use.anonymous }, func(use idle) float64 { return use.cpu }
	figure.Compare(b, "one node/anonymous memory", "MiB", each(ours, anonymous), each(theirs, anonymous))
	figure.Compare(b, "one node/CPU", "%core", each(ours, cpu), each(theirs, cpu))
	reportParts(b, "one node/by process", ours)
	reportParts(b, "baseline/by process", theirs)
	figure.Report(b, "agent/anonymous memory", "MiB", each(agent, anonymous))
	figure.Report(b, "agent/CPU", "%core", each(agent, cpu))
	reportParts(b, "agent/by process", agent)

	// PSS divides a program's file among all who run it, so it is read with one node of each kind left.
	for _, host := range slices.Concat(agents, sides[0][1:], sides[1][1:], []*lab.Host{cluster.Server.Host}) {
		host.PowerOff(b)
	}
	figure.Compare(b, "one node/PSS", "MiB", []float64{sides[0][0].Memory("").PSS}, []float64{sides[1][0].Memory("").PSS})
}

// BenchmarkWritesAtRest lasts long enough to hold the datastores' checkpoints.
func BenchmarkWritesAtRest(b *testing.B) {
	const span = 20 * time.Minute
	l := lab.New(b)
	hosts := [2]*lab.Host{newSite(b, l, 0).host, newSite(b, l, 1).host}
	time.Sleep(warmUp)
	before := [2]float64{hosts[0].WrittenKiB(), hosts[1].WrittenKiB()}
	time.Sleep(span)
	var rates samples
	for side, host := range hosts {
		rates.add(side, (host.WrittenKiB()-before[side])/span.Seconds())
	}
	figure.Compare(b, "one node", "KiB/s", rates[0], rates[1])
}

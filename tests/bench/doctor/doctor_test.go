// Package doctor measures how long status and doctor take, beside the time that the binary takes to start.
package doctor

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const services, rounds = 100, 5

func BenchmarkAnswers(b *testing.B) {
	l := lab.New(b)
	home := l.LAN(b, "192.168.1.0/24")
	cluster := lab.StartServer(b, l.Host(b, "server", home), lab.Options{})
	agent := cluster.Join(b, l.Host(b, "agent", home), lab.Options{})
	cluster.WaitReady(b)
	ns := cluster.Namespace(b)
	ns.Pod(b, "web", cluster.Server)
	for i := range services {
		ns.Service(b, fmt.Sprint("web-", i), corev1.ServiceTypeLoadBalancer, int32(7000+i), func(s *corev1.Service) { s.Spec.Selector["app"] = "web" })
	}
	lab.Reach(b, agent, "tcp", agent.Addrs().At(7000+services-1))
	measure := func(name string, node *lab.Node, command string) {
		var seconds []float64
		for range rounds {
			start := time.Now()
			if _, err := node.Exec("skerry", command); err != nil {
				if exit, exited := errors.AsType[*exec.ExitError](err); !exited || exit.ExitCode() != 2 {
					b.Fatal(err)
				}
			}
			seconds = append(seconds, time.Since(start).Seconds())
		}
		b.ReportMetric(slices.Max(seconds), name+"-s")
	}
	for _, command := range []string{"version", "status", "doctor"} {
		measure(command, cluster.Server, command)
	}
	// The worst case: the API and a peer are silent, so that every wait runs out.
	cluster.Server.NICs[0].Unplug(b)
	for _, command := range []string{"status", "doctor"} {
		measure(command+"-cut-off", agent, command)
	}
}

package e2e

import (
	"maps"
	"regexp"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

const slowShare, slowLimit = 0.1, 10 * time.Minute

// inBackground starts a light test at once, beside the serial ones. It takes a parallel test's place
// only for the time that it still needs when those are done.
func inBackground(t *testing.T, name string, test func(*testing.T)) {
	var running sync.WaitGroup
	running.Go(func() { t.Run(name, test) })
	t.Parallel()
	running.Wait()
}

func TestAServerRunsOnATenthOfACore(t *testing.T) {
	inBackground(t, "SQLite", func(t *testing.T) { mustRunOnATenthOfACore(t, "") })
}

// With etcd there are elections and leases, which a slow server could lose.
func TestRecoveryAnEtcdServerRunsOnATenthOfACore(t *testing.T) {
	longRecoveryTest(t)
	mustRunOnATenthOfACore(t, "cluster-init: true")
}

func mustRunOnATenthOfACore(t *testing.T, config string) {
	l, slow := lab.New(t), lab.WithTimeout(t, slowLimit)
	home := l.LAN(t, homeIPv4)
	host, client := l.Host(t, "server", home), l.Host(t, "client", home)
	host.LimitCPU(t, slowShare)
	began := time.Now()

	c := lab.StartServer(slow, host, lab.Options{Config: config})
	c.WaitReady(slow)
	ns := c.Namespace(slow)
	serve := func(name string, port int32) {
		ns.Service(slow, name, corev1.ServiceTypeLoadBalancer, port)
		ns.Pod(slow, name, nil)
		if answer := lab.Reach(slow, client, "tcp", host.Addrs().At(port)); answer.Server != name {
			t.Errorf("port %d is answered by %s", port, answer.Server)
		}
	}
	serve("before", 8001)
	pod := host.Enter(slow, "before")
	mustStopWithNoEarlierExit(t, c.Server)

	c.Server.Up(slow)
	c.WaitAPI(slow)
	c.WaitReady(slow)
	serve("after", 8002)
	lab.Reach(slow, client, "tcp", host.Addrs().At(8001))
	if now := host.Enter(slow, "before"); now.PID != pod.PID {
		t.Errorf("the pod's process was %d and is %d", pod.PID, now.PID)
	}
	mustStopWithNoEarlierExit(t, c.Server)

	used, passed := host.CPUTime(t), time.Since(began)
	if t.Logf("the host used %v of a core in %v", used, passed); used.Seconds() > 2*slowShare*passed.Seconds() {
		t.Error("the quota did not hold")
	}
}

var processExited = regexp.MustCompile(`.*is being restarted.*`)

func mustStopWithNoEarlierExit(t *testing.T, server *lab.Node) {
	t.Helper()
	if exits := processExited.FindAllString(server.Skerry.Output(), -1); exits != nil {
		t.Fatalf("a process has exited: %q", exits)
	}
	running := skerryProcesses(server.Host)
	if status := server.Skerry.Stop(t); status != 0 {
		t.Errorf("skerry stopped with status %d", status)
	}
	lab.Eventually(t, "skerry's processes to end", func() error {
		now := server.Processes()
		maps.DeleteFunc(running, func(pid int, _ string) bool { return now[pid] == "" })
		return lab.Expect(len(running) == 0, "there are %v", running)
	})
}

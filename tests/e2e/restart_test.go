package e2e

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

// survivor is a pod that must run, and keep its one process, through whatever happens to skerry.
type survivor struct {
	*lab.Pod
	site    *site
	ns      *lab.Namespace
	service string
	pid     int
}

func startSurvivor(t *testing.T, s *site) survivor {
	ns := s.Namespace(t)
	service := ns.Service(t, "survivor", corev1.ServiceTypeClusterIP, 80)
	pod := ns.Pod(t, "survivor", s.Server, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Command = []string{"probe", "serve", ":8080", ":8099"}
	})
	v := survivor{Pod: pod, site: s, ns: ns, service: lab.ParseAddrs(service.Spec.ClusterIP).At(80)}
	v.pid = s.Server.PID(t, "probe serve :8080 :8099")
	lab.Reach(t, s.Server, "tcp", v.service)
	return v
}

func (v survivor) mustServe(t *testing.T) {
	t.Helper()
	if _, err := v.site.Server.Ask("tcp", v.service); err != nil {
		t.Errorf("the pod's Service does not answer: %v", err)
	}
	if _, runs := v.site.Server.Processes()[v.pid]; !runs {
		t.Error("the pod's process is gone")
	}
}

// mustBeAdopted first starts another pod, which shows that the kubelet and containerd are back at work.
func (v survivor) mustBeAdopted(t *testing.T, round string) {
	t.Helper()
	v.ns.Pod(t, round, v.site.Server)
	lab.Eventually(t, "exec to work", func() error {
		_, err := v.Exec("true")
		return err
	})
	before, now := v.Status.ContainerStatuses[0], v.ns.WaitPod(t, v.Name).Status.ContainerStatuses[0]
	if now.ContainerID != before.ContainerID || now.RestartCount != 0 {
		t.Errorf("the container was %v and is %v", before, now)
	}
	v.mustServe(t)
}

func skerryProcesses(host *lab.Host) map[int]string {
	processes := host.Processes()
	maps.DeleteFunc(processes, func(_ int, line string) bool {
		return !strings.HasPrefix(line, "skerry ") && !strings.HasPrefix(line, "skerry/")
	})
	return processes
}

func TestStopLeavesPodsRunningAndAStartAdoptsThem(t *testing.T) {
	s := plain(t)
	pod := startSurvivor(t, s)
	start := time.Now()
	status := s.Server.Skerry.Stop(t)
	if took := time.Since(start); status != 0 || took > 5*time.Second {
		t.Errorf("skerry stopped after %v with status %d", took, status)
	}
	if left := skerryProcesses(s.Server.Host); len(left) > 0 {
		t.Errorf("skerry left %v", left)
	}
	pod.mustServe(t)

	// The CAs live in the datastore, so the old client must work without their files.
	s.Server.Run(t, "rm -r "+lab.DataDir+"/server/tls")
	// A start also outwaits a predecessor that has yet to let go of the port.
	predecessor := s.Server.Net().Listen(t, "tcp", ":6443")
	s.Server.Up(t)
	s.Server.Skerry.WaitFor(t, "starting")
	time.AfterFunc(500*time.Millisecond, func() { _ = predecessor.Close() })
	s.Server.WaitStarted(t)
	s.WaitAPI(t)
	if strings.TrimSpace(s.Server.ReadFile(t, lab.DataDir+"/server/token")) != s.Token {
		t.Error("the token has changed")
	}
	pod.mustBeAdopted(t, "newcomer")
}

// keepWriting makes ConfigMaps until stop is called, which returns the ones that were acknowledged.
func keepWriting(t *testing.T, s *site, namespace, prefix string) (stop func() []string) {
	ctx, cancel := context.WithCancel(t.Context())
	underWay, done := make(chan struct{}), make(chan []string, 1)
	go func() {
		var written []string
		for i := 0; ctx.Err() == nil; i++ {
			name := fmt.Sprintf("%s-%d", prefix, i)
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
			if _, err := s.CoreV1().ConfigMaps(namespace).Create(ctx, object, metav1.CreateOptions{}); err != nil {
				break
			}
			if written = append(written, name); len(written) == 20 {
				close(underWay)
			}
		}
		done <- written
	}()
	select {
	case <-underWay:
	case written := <-done:
		t.Fatalf("the API refused a write after %d", len(written))
	}
	return func() []string {
		cancel()
		return <-done
	}
}

func TestKillLosesNoWriteAndRestartsNoPod(t *testing.T) {
	s := plain(t)
	pod := startSurvivor(t, s)
	for _, victim := range []string{"internal containerd", "internal kubelet", "internal control-plane", "server"} {
		round := strings.TrimPrefix(victim, "internal ")
		pid := s.Server.PID(t, strings.Replace(victim, "server", "skerry server", 1))
		stopWriting := keepWriting(t, s, pod.Namespace, round)
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		written := stopWriting()
		lab.Eventually(t, victim+" to end", func() error {
			left := skerryProcesses(s.Server.Host)
			return lab.Expect(left[pid] == "" && (victim != "server" || len(left) == 0), "%v are left", left)
		})
		pod.mustServe(t)
		if victim == "server" {
			s.Server.Restart(t)
		}
		s.WaitAPI(t)
		for _, name := range written {
			if _, err := s.CoreV1().ConfigMaps(pod.Namespace).Get(t.Context(), name, metav1.GetOptions{}); err != nil {
				t.Errorf("after killing %s: %v", victim, err)
			}
		}
		pod.mustBeAdopted(t, "after-"+round)
	}
}

package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

var outageLength = flag.Duration("outage", 0, "keep a site's line down for at least this long")

// household has a pod that needs all that a node must remember, a pod that may move, and a policy between them.
const household = `
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {KEY: sesame}}
---
{apiVersion: v1, kind: Secret, metadata: {name: unused}, stringData: {KEY: nobodys}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {matchLabels: {app: closed}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: store}, spec: {selector: {matchLabels: {app: store}}, template: {
	metadata: {labels: {app: store}}, spec: {terminationGracePeriodSeconds: 1, nodeSelector: {topology.kubernetes.io/zone: home},
	tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}],
	volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
	containers: [{name: store, image: "` + lab.Image + `", envFrom: [{secretRef: {name: key}}], env: [{name: POD_NAME, value: store}],
		command: [sh, -c, "echo $KEY >>/data/starts; exec probe serve"], volumeMounts: [{name: data, mountPath: /data}]}]}}}}
`

// keepAsking asks ten times a second until the returned function is called, which fails the test if any answer was wrong.
func keepAsking(t *testing.T, from lab.Asker, address, backend string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	failures := make(chan []string, 1)
	go func() {
		var wrong []string
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if answer, err := from.Ask("tcp", address); answer.Server != backend {
				wrong = append(wrong, fmt.Sprintf("%s: %+v (%v)", time.Now().Format(time.TimeOnly), answer, err))
			}
		}
		failures <- wrong
	}()
	return func() {
		t.Helper()
		cancel()
		if wrong := <-failures; len(wrong) > 0 {
			t.Errorf("%d requests to %s have failed, from %s to %s", len(wrong), address, wrong[0], wrong[len(wrong)-1])
		}
	}
}

func (s *sites) mustResolveAtHome(t *testing.T, service *corev1.Service) {
	t.Helper()
	enter := fmt.Sprintf("nsenter -t %d -a probe ask tcp ", s.pidAtHome(t, "store"))
	mustShow(t, s.home.Host, enter+service.Name+"."+s.ns.Name+".svc.cluster.local:7304", "store", true)
	mustShow(t, s.home.Host, enter+"nas.lan:80", "nas", true)
}

// pidAtHome returns the id that a pod's program has on its own host.
func (s *sites) pidAtHome(t *testing.T, pod string) (pid int) {
	status := succeed(os.ReadFile(fmt.Sprintf("/proc/%d/status", s.home.Enter(t, pod).PID)))(t)
	ids := strings.Fields(string(regexp.MustCompile(`NSpid:.*`).Find(status)))
	return succeed(strconv.Atoi(ids[len(ids)-2]))(t)
}

func (s *sites) testOutage(t *testing.T) {
	s.apply(t, household)
	s.ns.StartPod(t, "closed", s.home)
	s.ns.StartPod(t, "deleted", s.home)
	s.ns.StartPod(t, "twin", s.Server, func(pod *corev1.Pod) { pod.Labels["app"] = "store" })
	service := s.ns.Service(t, "store", corev1.ServiceTypeLoadBalancer, 7304, func(service *corev1.Service) {
		service.Spec.TrafficDistribution = new(corev1.ServiceTrafficDistributionPreferSameZone)
	})
	s.ns.Service(t, "either", corev1.ServiceTypeLoadBalancer, 7305, selecting("store"))
	store, closed := s.ns.WaitPod(t, "store-0"), s.ns.WaitPod(t, "closed")
	s.ns.WaitPod(t, "twin")
	s.ns.WaitPod(t, "deleted")
	lan := s.home.Addrs().At(7304)
	mustSee(t, s.laptop, lan, "store", s.laptop.IP())
	s.mustResolveAtHome(t, service)
	s.home.AwaitCached(t, "store-0")
	mustShow(t, s.home.Host, "cd "+lab.DataDir+"/agent/offline; stat -c %a .; grep -rl bm9ib2R5cw . || true", "^700\n$", true)

	// The servers will not hear how it ends.
	s.ns.StartPod(t, "job", s.home, func(pod *corev1.Pod) {
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		pod.Spec.Volumes = []corev1.Volume{{Name: "log", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/log"}}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "log", MountPath: "/log"}}
		pod.Spec.Containers[0].Command = []string{"sh", "-c", "echo ran >>/log/job; sleep 5"}
	})
	mustShow(t, s.home.Host, "cat /var/log/job", "ran", true)
	asking := keepAsking(t, s.laptop, lan, "store")
	s.line.NICs[0].Unplug(t)
	s.friendsRouter.NICs[0].Unplug(t)
	lost := time.Now()
	mustTell(t, s.home.Host, `offline: no server has answered since \d+-`, "servicelb-peer-silent: backends on vps")
	either := keepAsking(t, s.laptop, s.home.Addrs().At(7305), "store")
	s.mustResolveAtHome(t, service)
	either()
	asking()

	s.friend.Reboot(t)
	s.friend.NICs[0].Renumber(t)
	s.friend.Up(t)
	s.home.Reboot(t)
	s.home.Up(t)
	booted := time.Now()
	mustSee(t, s.laptop, lan, "store", s.laptop.IP())
	mustGetBlog(t, s.laptop, s.home.Addrs())
	s.mustResolveAtHome(t, service)
	t.Logf("the site served %s after its boot", time.Since(booted).Round(time.Second))
	mustShow(t, s.home.Host, "cat "+lab.DataDir+"/storage/*/starts", "^sesame\nsesame\n$", true)
	lab.Reach(t, s.home, "tcp", closed.Addrs.At(lab.Port))
	inside := s.home.Enter(t, "store")
	if answer, err := inside.Ask("tcp", closed.Addrs.At(lab.Port)); err == nil {
		t.Errorf("a pod that its policy closes has answered %+v", answer)
	}
	mustShow(t, s.friend.Host, "nft list table ip kube-proxy", "kube-dns", true)
	mustTell(t, s.home.Host, "offline: no server has answered since "+lost.UTC().Format(time.DateOnly))

	s.Kubectl(t, "delete", "pod", "deleted", "--namespace", s.ns.Name, "--wait=false")
	s.awaitKept(t, true)
	time.Sleep(max(22*time.Second, *outageLength-time.Since(lost))) // The pod's own toleration runs out.
	asking = keepAsking(t, s.laptop, lan, "store")
	byName := keepAsking(t, inside, lab.ParseAddrs(service.Spec.ClusterIP).At(7304), "store")
	s.line.NICs[0].Plug(t)
	s.friendsRouter.NICs[0].Plug(t)
	s.awaitKept(t, false)
	mustGetBlog(t, s.visitor, s.public)
	mustShow(t, s.Server.Host, "skerry kubectl get pods --namespace "+s.ns.Name, "deleted", false)
	s.WaitHealthy(t)
	mustShow(t, s.home.Host, "ss -ltn", `10\.42\.\S+:6444`, false)
	asking()
	byName()
	mustShow(t, s.Server.Host, "skerry kubectl get pod job --namespace "+s.ns.Name, "Completed", true)
	mustShow(t, s.home.Host, "cat /var/log/job", "^ran\n$", true)
	if after := s.ns.WaitPod(t, "store-0"); after.UID != store.UID || s.home.Enter(t, "store").PID != inside.PID {
		t.Error("the pod was restarted as the line returned")
	}
}

func (s *sites) awaitKept(t *testing.T, kept bool) {
	t.Helper()
	lab.Eventually(lab.WithTimeout(t, 2*time.Minute), fmt.Sprint("the pod to be kept from eviction: ", kept), func() error {
		pod, err := s.CoreV1().Pods(s.ns.Name).Get(t.Context(), "store-0", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Expect((pod.Spec.Tolerations[0].TolerationSeconds == nil) == kept, "it has %v", pod.Spec.Tolerations)
	})
}

package e2e

import (
	"fmt"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

func claim(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {resources: {requests: {storage: 1Gi}}, %s}}\n", name, spec)
}

// writingTo has the scheduler put a pod on the agent, where it notes each start in its claims as
// an ordinary user, and leaves a link that leads out of them.
func writingTo(claims ...string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "agent"}
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000))}
		container := &pod.Spec.Containers[0]
		container.Command = []string{"sh", "-c", "for v in /volumes/*; do echo started >>$v/starts; ln -sfn /var/lib/precious $v/link; done; exec probe serve"}
		for _, name := range claims {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/volumes/" + name})
		}
	}
}

// awaitHeldPod waits until the kubelet says why it does not give a pod its volume.
func awaitHeldPod(t *testing.T, ns *lab.Namespace, cluster *lab.Cluster, pod, pattern string) {
	t.Helper()
	lab.Eventually(t, pod+" to wait for its volume", func() error {
		events, err := cluster.CoreV1().Events(ns.Name).List(t.Context(),
			metav1.ListOptions{FieldSelector: "reason=FailedMount,involvedObject.name=" + pod})
		if err != nil {
			return err
		}
		var said string
		for _, event := range events.Items {
			said += event.Message + "\n"
		}
		return lab.Expect(regexp.MustCompile(pattern).MatchString(said), "its events say %q", said)
	})
}

func (a *addonSite) testVolumes(t *testing.T) {
	ns := a.guarded.other
	a.Agent.WriteFile(t, "/var/lib/precious/file", "mine")
	const once = "accessModes: [ReadWriteOnce]"
	a.apply(t, ns.Name, `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: keeping},
		provisioner: rancher.io/local-path, volumeBindingMode: WaitForFirstConsumer, reclaimPolicy: Retain}`)
	a.apply(t, ns.Name, claim("lasting", once)+claim("deleted", once)+claim("retained", once+", storageClassName: keeping")+
		claim("shared", "accessModes: [ReadWriteMany]"))
	ns.StartPod(t, "sharer", nil, writingTo("shared"))
	ns.Pod(t, "writer", nil, writingTo("lasting", "deleted", "retained"))
	dirs, volumes := map[string]string{}, map[string]string{}
	for _, name := range []string{"lasting", "deleted", "retained"} {
		bound, err := a.CoreV1().PersistentVolumeClaims(ns.Name).Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		volumes[name] = "/api/v1/persistentvolumes/" + bound.Spec.VolumeName
		dirs[name] = fmt.Sprintf("%s/storage/%s_%s_%s", lab.DataDir, bound.Spec.VolumeName, ns.Name, name)
		mustShow(t, a.Agent.Host, "cat "+dirs[name]+"/starts", "^started\n$", true)
	}
	a.Kubectl(t, "delete", "--namespace", ns.Name, "--timeout=1m", "pod/writer", "pvc/deleted", "pvc/retained")
	a.Agent.Run(t, fmt.Sprintf("mv %s /var/lib/aside; mkdir -m 777 %[1]s", dirs["lasting"]))
	ns.StartPod(t, "successor", nil, writingTo("lasting"))
	awaitHeldPod(t, ns, a.Cluster, "successor", dirs["lasting"]+" .* is empty")
	a.Agent.Run(t, fmt.Sprintf("rmdir %s; mv /var/lib/aside %[1]s", dirs["lasting"]))
	a.await(t, volumes["deleted"], gone)
	a.await(t, volumes["retained"], `"phase":"Released"`)
	a.Agent.Run(t, fmt.Sprintf("test ! -e %s; test -s %s/starts; test -s /var/lib/precious/file", dirs["deleted"], dirs["retained"]))
	mustShow(t, a.Agent.Host, "cat "+dirs["lasting"]+"/starts", "^started\nstarted\n$", true)
	a.await(t, "/api/v1/namespaces/"+ns.Name+"/events?fieldSelector=reason=ProvisioningFailed", "use ReadWriteOnce")
	a.volume = dirs["lasting"]
}

const byClaim = "{{ .PVC.Namespace }}/{{ .PVC.Name }}"

func diskClass(name, path, pattern string) string {
	return fmt.Sprintf(`---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: rancher.io/local-path,
 volumeBindingMode: WaitForFirstConsumer, parameters: {nodePath: %q, pathPattern: %q}}
`, name, path, pattern)
}

func (a *addonSite) testSecondDisk(t *testing.T) {
	ns := a.Namespace(t)
	a.Agent.Run(t, "mkdir /var/lib/hdd")
	objects := diskClass("plain", "/var/lib/hdd", "") + diskClass("named", "/var/lib/hdd", byClaim) + diskClass("outside", "/etc", "")
	for _, name := range []string{"plain", "named", "outside"} {
		objects += claim(name, "accessModes: [ReadWriteOnce], storageClassName: "+name)
	}
	a.apply(t, ns.Name, objects)
	ns.StartPod(t, "stray", nil, writingTo("outside"))
	ns.Pod(t, "writer", nil, writingTo("plain", "named"))
	mustShow(t, a.Agent.Host, "cd /var/lib/hdd; cat pvc-*_plain/starts "+ns.Name+"/named/starts; stat -c %a .", "^started\nstarted\n700\n$", true)
	a.await(t, "/api/v1/namespaces/"+ns.Name+"/events?fieldSelector=reason=ProvisioningFailed", "does not allow volumes in /etc; add that to local-storage-paths")
	a.Kubectl(t, "delete", "--namespace", ns.Name, "--timeout=1m", "pod/writer", "pvc/plain", "pvc/named")
	mustShow(t, a.Agent.Host, "find /var/lib/hdd", "plain|named", false)
}

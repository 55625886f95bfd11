package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	cloudnode "k8s.io/cloud-provider/controllers/node"
	fakecloud "k8s.io/cloud-provider/fake"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"skerry/tests/lab"
)

// TestACloudsControllerCompletesNodes runs upstream's node controller, with a cloud that knows only public addresses.
func TestACloudsControllerCompletesNodes(t *testing.T) {
	onlyInTheLongRun(t)
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(t, homeIPv4)
	c := lab.StartServer(t, l.Host(t, "server", lan), lab.Options{Config: offline + "disable-cloud-controller: true"})
	agent := c.Join(t, l.Host(t, "agent", lan), lab.Options{Config: "kubelet-arg: cloud-provider=external"})
	agent.WaitStarted(t)
	awaitFindings(t, agent.Host, "cloud-controller-missing")
	const state = "jsonpath={range .items[*]}{.spec.providerID},{.spec.taints[*].key},{.status.addresses[*].type};{end}"
	mustShow(t, c.Server.Host, "skerry kubectl get nodes -o '"+state+"'", "^,node.cloudprovider.kubernetes.io/uninitialized,InternalIP Hostname;,,InternalIP Hostname;$", true)

	cloud := &fakecloud.Cloud{
		EnableInstancesV2: true, ProviderID: map[types.NodeName]string{"agent": "cloud://1"},
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: agent.IP().String()}},
	}
	agents := informers.NewSharedInformerFactoryWithOptions(c, 0,
		informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.FieldSelector = "metadata.name=agent" }))
	controller := succeed(cloudnode.NewCloudNodeController(agents.Core().V1().Nodes(), c, cloud, time.Second, 1, 1))(t)
	agents.Start(t.Context().Done())
	go controller.RunWithContext(t.Context(), controllermetrics.NewControllerManagerMetrics("lab"))
	mustShow(t, c.Server.Host, "skerry kubectl get nodes -o '"+state+"'", "^cloud://1,,ExternalIP Hostname;,,InternalIP Hostname;$", true)
	ns := c.Namespace(t)
	ns.Service(t, "web", corev1.ServiceTypeLoadBalancer, 80)
	ns.Pod(t, "web", c.Server)
	lab.Reach(t, ns.Pod(t, "client", agent), "tcp", "web:80")
	mustSeeClient(t, l.Host(t, "client", lan), agent.Addrs().At(80), "web", lab.ParseAddrs("192.168.1.12")[0])
	c.WaitHealthy(t)
}

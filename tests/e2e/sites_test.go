package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

// sites is the cluster of the guide. The two homes have one range, and each node has the address of a machine at the other:
//
//	vps ── 1:1 NAT ── internet ──┬── NAT ── home .10, nas .11, laptop .12
//	                  visitor ───┴── NAT ── decoy .10, friend .11
type sites struct {
	*lab.Cluster
	ns                               *lab.Namespace
	home, friend                     *lab.Node
	visitor, nas, laptop, decoy      *lab.Host
	cloudRouter, line, friendsRouter *lab.Router
	public                           lab.Addrs
	// guide holds its blocks of YAML.
	guide []string
}

func startSites(t *testing.T) *sites {
	l, s := lab.New(t), &sites{}
	page := succeed(os.ReadFile(lab.Checkout() + "/docs/home-and-vps.md"))(t)
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1) {
		s.guide = append(s.guide, strings.ReplaceAll(string(block[1]), "example.com/blog:1", lab.Image))
	}
	internet, cloud := l.LAN(t, "203.0.113.0/24", "2001:db8::/64"), l.LAN(t, "10.0.0.0/24", "fd00:2::/64")
	homeLAN, friendsLAN := l.LAN(t, homeIPv4, homeIPv6), l.LAN(t, homeIPv4, homeIPv6)
	s.cloudRouter = l.Router(t, "cloud-router", cloud, internet, lab.PortPreservingNAT)
	s.line = l.Router(t, "home-router", homeLAN, internet, lab.PortPreservingNAT)
	s.friendsRouter = l.Router(t, "friend-router", friendsLAN, internet, lab.PortPreservingNAT)
	vps, home := l.Host(t, "vps", cloud), l.Host(t, "home", homeLAN)
	s.nas, s.laptop, s.decoy = l.Host(t, "nas", homeLAN), l.Host(t, "laptop", homeLAN), l.Host(t, "decoy", friendsLAN)
	friend := l.Host(t, "friend", friendsLAN)
	s.visitor, s.public = l.Host(t, "visitor", internet), s.cloudRouter.OneToOne(t, vps)
	s.line.ServeDNS(t, homeLAN.Gateway()[0], map[string]lab.Addrs{"nas.lan": s.nas.Addrs()})
	s.nas.Serve(t, ":80", ":7300")
	s.decoy.Serve(t, ":80", ":7300")

	s.Cluster = lab.StartServer(t, vps, lab.Options{Config: strings.Replace(s.guide[0], "203.0.113.7", s.public.String(), 1) + offline + dualStack})
	s.ns = s.Namespace(t)
	s.apply(t, s.guide[5])
	// The lab passes the URL and the token itself. Only the friend has the name.
	s.URL = "https://" + s.public.At(6443)
	s.home = s.Join(t, home, lab.Options{Config: regexp.MustCompile(`(?m)^(server|token-file):.*\n`).ReplaceAllString(s.guide[1], "")})
	s.nameTheVPS(t, friend)
	s.URL = "https://vps.example.com:6443"
	s.friend = s.Join(t, friend, lab.Options{})
	s.WaitReady(t)
	return s
}

func (s *sites) nameTheVPS(t *testing.T, host *lab.Host) {
	host.WriteFile(t, "/etc/hosts", "127.0.0.1 localhost\n"+s.public[0].String()+" vps.example.com\n")
}

func (s *sites) apply(t *testing.T, objects string) {
	t.Helper()
	objects = strings.NewReplacer("\t", " ", "NAMESPACE", s.ns.Name).Replace(objects)
	succeed(s.Server.ExecInput(objects, "skerry", "kubectl", "apply", "--namespace", s.ns.Name, "-f", "-"))(t)
}

func TestAHomeBehindAVPS(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(traefikProgram); err != nil {
		t.Skip("this needs the real Traefik: install micromamba, or put a static traefik on the PATH")
	}
	s := startSites(t)
	step(t, "sites", s.testSites)
	step(t, "the guide", s.testGuide)
	t.Run("every backend", s.testBackends)
	t.Run("an outage", s.testOutage)
	t.Run("the VPS moves", s.testMove)
	t.Run("a new pod range", s.testNewRange)
}

func (s *sites) testSites(t *testing.T) {
	for name, site := range map[string]string{"vps": "cloud", "home": "home", "friend": "friend"} {
		s.WaitNode(t, name, "be at site "+site, func(node *corev1.Node) error {
			return lab.Expect(node.Labels[corev1.LabelTopologyZone] == site, "it has %v", node.Labels)
		})
	}
	mustShowStatus(t, s.home, "site +home\n", "vps +direct")
}

// traefikAtHome has the rights that upstream's chart gives for Ingresses.
const traefikAtHome = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: traefik}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: traefik}, rules: [
	{apiGroups: [""], resources: [configmaps, nodes, services, secrets, namespaces], verbs: [get, list, watch]},
	{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]},
	{apiGroups: [extensions, networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [get, list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: traefik},
	roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: traefik},
	subjects: [{kind: ServiceAccount, name: traefik, namespace: NAMESPACE}]}
---
{apiVersion: v1, kind: Pod, metadata: {name: traefik, labels: {app.kubernetes.io/name: traefik}}, spec: {
	serviceAccountName: traefik, terminationGracePeriodSeconds: 1, nodeSelector: {topology.kubernetes.io/zone: home},
	containers: [{name: traefik, image: "` + traefikImage + `", imagePullPolicy: Never,
		args: ["--entrypoints.web.address=:8000", --providers.kubernetesingress, --global.checknewversion=false, --log.level=INFO]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: traefik}, spec: {
	type: LoadBalancer, selector: {app.kubernetes.io/name: traefik}, ports: [{port: 80, targetPort: 8000}]}}
`

func mustGetBlog(t *testing.T, client *lab.Host, entry lab.Addrs) {
	t.Helper()
	mustShow(t, client, fmt.Sprintf("curl -s --noproxy '*' -m 3 -H 'Host: blog.example.com' http://%s/header/X-Real-Ip", entry[0]),
		"^"+regexp.QuoteMeta(client.IP().String())+"$", true)
}

func (s *sites) testGuide(t *testing.T) {
	s.home.WriteFile(t, "/var/lib/traefik.tar", lab.ProgramImage(t, traefikImage, traefikProgram))
	s.home.Run(t, "skerry ctr images import /var/lib/traefik.tar; rm /var/lib/traefik.tar")
	// The chart is out of the lab's reach, so its values are only checked to be an object that the API takes.
	succeed(s.Server.ExecInput(s.guide[2], "skerry", "kubectl", "apply", "--dry-run=server", "-f", "-"))(t)
	s.apply(t, traefikAtHome+"---\n"+s.guide[3]+"---\n"+s.guide[4])
	mustGetBlog(t, s.visitor, s.public)
	mustGetBlog(t, s.laptop, s.home.Addrs())
	lab.Reach(t, s.laptop, "tcp", s.home.Addrs().At(8443))
	s.ns.WaitService(t, "admin", "be on the home machine alone", listing(s.home.Addrs()[:1]))
	for client, address := range map[*lab.Host]string{s.visitor: s.public.At(8443), s.decoy: s.friend.Addrs().At(80)} {
		if answer, err := client.Ask("tcp", address); err == nil {
			t.Errorf("%s gets %+v at %s", client.Name, answer, address)
		}
	}
	nodePort := succeed(s.CoreV1().Services(s.ns.Name).Get(t.Context(), "traefik", metav1.GetOptions{}))(t).Spec.Ports[0].NodePort
	mustShow(t, s.decoy, "curl -s --noproxy '*' -m 3 -H 'Host: blog.example.com' http://"+s.friend.Addrs().At(nodePort)+"/header/X-Real-Ip",
		`^10\.42\.`, true)
	s.WaitHealthy(t)
}

// mustSee also checks who answers.
func mustSee(t *testing.T, from lab.Asker, address, backend string, client netip.Addr) {
	t.Helper()
	for _, network := range []string{"tcp", "udp"} {
		lab.Probe(t, from, backend+" to see the client over "+network, func() error {
			answer, err := from.Ask(network, address)
			return lab.Expect(answer.Server == backend && answer.Client == client, "the answer is %+v (%v), and the client %s", answer, err, client)
		})
	}
}

func (s *sites) testBackends(t *testing.T) {
	s.Kubectl(t, "label", "--overwrite", "node", "friend", "skerry.io/enablelb=true")
	s.ns.StartPod(t, "pod", s.home)
	s.ns.StartPod(t, "host", s.home, func(pod *corev1.Pod) {
		pod.Spec.HostNetwork, pod.Spec.Containers[0].Command = true, []string{"probe", "serve", ":7300"}
	})
	s.ns.StartPod(t, "guest", s.friend)
	hook := startWebhook(t, s.Cluster, s.ns, "hook", s.home, true)
	onNAS := startDeviceWebhook(t, s.Cluster, s.ns, s.nas, s.home)
	to7300 := func(service *corev1.Service) {
		for i := range service.Spec.Ports {
			service.Spec.Ports[i].TargetPort.IntVal = 7300
		}
	}
	services := map[string]*corev1.Service{
		"pod":  s.ns.Service(t, "pod", corev1.ServiceTypeLoadBalancer, 7301),
		"host": s.ns.Service(t, "host", corev1.ServiceTypeLoadBalancer, 7302, to7300),
		"nas":  s.ns.Service(t, "nas", corev1.ServiceTypeLoadBalancer, 7303, withoutSelector),
	}
	listEndpoint(t, s.Cluster, services["nas"], s.nas.Addrs(), 7300, &s.home.Name)
	guestAddrs := s.ns.WaitPod(t, "guest").Addrs
	var gateways lab.Addrs
	for _, pods := range s.PodRanges(t, s.friend) {
		gateways = append(gateways, pods.Addr().Next())
	}
	guest, atHome := s.friend.Enter(t, "guest"), s.home.Enter(t, "pod")
	capture := s.decoy.Start(t, "tcpdump", "-n", "-l", "--immediate-mode", "-i", "eth0", "port 7300")
	capture.WaitFor(t, "listening on")
	matrix := func(t *testing.T) {
		cells := map[string]func(*testing.T){}
		for name, service := range services {
			port := service.Spec.Ports[0]
			cell := func(way string, from lab.Asker, to lab.Addrs, port int32, client lab.Addrs) {
				if name == "nas" {
					client = s.home.Addrs()
				}
				for _, addr := range to {
					cells[fmt.Sprint(name, " by ", way, " at ", addr)] = func(t *testing.T) {
						mustSee(t, from, lab.At(addr, port), name, client.Like(addr))
					}
				}
			}
			cell("the VPS", s.visitor, s.public, port.Port, s.visitor.Addrs())
			cell("its NodePort", s.visitor, s.public, port.NodePort, s.visitor.Addrs())
			cell("its ClusterIP", guest, lab.ParseAddrs(service.Spec.ClusterIPs...), port.Port, guestAddrs)
			// The decoy has the home machine's address.
			cell("the friend", s.decoy, s.friend.Addrs(), port.Port, gateways)
			cell("the friend's NodePort", s.decoy, s.friend.Addrs(), port.NodePort, gateways)
		}
		together(t, cells)
	}
	t.Run("direct", matrix)
	s.line.Run(t, fmt.Sprintf(`nft 'add table inet apart; add chain inet apart on { type filter hook forward priority 0; }
		add rule inet apart on ip saddr %s drop; add rule inet apart on ip6 saddr %s drop'`,
		s.friendsRouter.Addrs().V4(), s.friendsRouter.Addrs().V6()))
	mustRelay(t, s.Cluster, "friend", "home")
	t.Run("relayed", matrix)
	s.line.Run(t, "nft delete table inet apart")
	if capture.Stop(t); strings.Contains(capture.Output(), ".7300") {
		t.Errorf("the friend's LAN has seen:\n%s", capture.Output())
	}
	hook.caller(t)
	if from := onNAS.caller(t); !slices.Contains(s.home.Addrs(), from) {
		t.Errorf("the webhook on the NAS was called from %s", from)
	}
	s.Kubectl(t, "delete", "validatingwebhookconfiguration", "hook", "device")

	for i, client := range s.visitor.Addrs() {
		s.nas.Run(t, fmt.Sprint("ip route add ", client, " via ", s.home.Addrs()[i]))
		s.Kubectl(t, "annotate", "--overwrite", "--namespace", s.ns.Name, "service", "nas", "skerry.io/servicelb-masquerade=never")
		mustSee(t, s.visitor, lab.At(s.public[i], 7303), "nas", client)
	}

	// Each site's addresses stay its own machines', though the other's node serves these ports.
	s.nas.Serve(t, fmt.Sprint(":", services["pod"].Spec.Ports[0].NodePort))
	mustSee(t, atHome, s.nas.Addrs().At(services["pod"].Spec.Ports[0].NodePort), "nas", s.home.IP())
	mustSee(t, guest, s.decoy.Addrs().At(80), "decoy", s.friend.IP())
	mustRelay(t, s.Cluster, "friend")
}

func (s *sites) testMove(t *testing.T) {
	// The last that the home hears of the VPS is that it does not reach the friend, through whom it must be found.
	s.friendsRouter.Run(t, fmt.Sprintf(`nft 'add table inet old; add chain inet old on { type filter hook forward priority 0; }
		add rule inet old on ip daddr %s ip protocol udp drop; add rule inet old on ip6 daddr %s meta l4proto udp drop'`, s.public[0], s.public[1]))
	mustRelay(t, s.Cluster, "vps", "friend")
	s.public = s.cloudRouter.MoveOneToOne(t, s.Server.Host)
	s.nameTheVPS(t, s.friend.Host)
	mustGetBlog(t, s.visitor, s.public)
	either := strings.ReplaceAll(s.public.String(), ",", "|")
	mustTell(t, s.home.Host, "server-url-stale: ")
	mustTell(t, s.Server.Host, "external-ip-stale: .*finds it at ("+either+")")
	mustShow(t, s.home.Host, "skerry status || true", `vps +direct .*[ \[](`+either+")", true)
	if _, err := s.ns.Pod(t, "after", s.home).Exec("true"); err != nil {
		t.Error(err)
	}
}

func (s *sites) testNewRange(t *testing.T) {
	before := s.ns.WaitPod(t, "guest").Addrs[0]
	s.Kubectl(t, "delete", "node", "friend")
	lab.Eventually(t, "the pod to get an address of the new range", func() error {
		pod, err := s.CoreV1().Pods(s.ns.Name).Get(t.Context(), "guest", metav1.GetOptions{})
		if err != nil || pod.Status.PodIP == "" || pod.Status.PodIP == before.String() {
			return fmt.Errorf("it has %q (%v)", pod.Status.PodIP, err)
		}
		_, err = s.Server.Ask("tcp", lab.ParseAddrs(pod.Status.PodIP).At(lab.Port))
		return err
	})
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/lab"
)

func TestPodsReachEverything(t *testing.T) {
	const hostPort = 7080
	s := shared(t)
	ns := s.Namespace(t)
	ns.StartPod(t, "client", s.Server)
	service := ns.Service(t, "web", corev1.ServiceTypeNodePort, 80)
	web := ns.Pod(t, "web", s.Agent, func(pod *corev1.Pod) {
		for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
			port := corev1.ContainerPort{Protocol: protocol, ContainerPort: lab.Port, HostPort: hostPort}
			pod.Spec.Containers[0].Ports = append(pod.Spec.Containers[0].Ports, port)
		}
	})
	client := ns.WaitPod(t, "client")
	if len(web.Addrs) != 2 || len(service.Spec.ClusterIPs) != 2 {
		t.Fatalf("the pod has %v and the Service %v, want both families", web.Addrs, service.Spec.ClusterIPs)
	}
	clusterIPs, nodePort := lab.ParseAddrs(service.Spec.ClusterIPs...), service.Spec.Ports[0].NodePort
	for _, c := range []struct {
		name   string
		from   lab.Asker
		to     lab.Addrs
		port   int32
		server string
		seenAs lab.Addrs
	}{
		{"pod to a pod on another node", client, web.Addrs, lab.Port, "web", client.Addrs},
		{"and back", web, client.Addrs, lab.Port, "client", web.Addrs},
		{"node to a pod on another node", s.Server, web.Addrs, lab.Port, "web", nil},
		{"pod to ClusterIP", client, clusterIPs, 80, "web", client.Addrs},
		{"pod to its own ClusterIP", web, clusterIPs, 80, "web", nil},
		{"node to ClusterIP", s.Server, clusterIPs, 80, "web", nil},
		{"pod to NodePort", client, s.Agent.Addrs(), nodePort, "web", nil},
		{"LAN to NodePort on another node", s.LANClient, s.Server.Addrs(), nodePort, "web", nil},
		{"pod to hostPort", client, s.Agent.Addrs(), hostPort, "web", nil},
		{"pod to its own hostPort", web, s.Agent.Addrs(), hostPort, "web", nil},
		{"LAN to hostPort", s.LANClient, s.Agent.Addrs(), hostPort, "web", s.LANClient.Addrs()},
		{"pod to the outside", web, s.Outside.Addrs(), 80, "outside", s.Router.Addrs()},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, addr := range c.to {
				for _, network := range []string{"tcp", "udp"} {
					answer := lab.Reach(t, c.from, network, lab.At(addr, c.port))
					if answer.Server != c.server || c.seenAs != nil && answer.Client != c.seenAs.Like(addr) {
						t.Errorf("%s over %s answered %v", addr, network, answer)
					}
				}
			}
		})
	}
	t.Run("by name", func(t *testing.T) {
		for _, pod := range []*lab.Pod{client, web} {
			mustResolve(t, pod, "web."+ns.Name, clusterIPs)
			mustResolve(t, pod, "outside.test", s.Outside.Addrs())
		}
	})
	t.Run("the API", func(t *testing.T) {
		if _, err := web.Exec("sh", "-c", "nc -w 10 kubernetes.default 443 </dev/null"); err != nil {
			t.Error(err)
		}
	})
}

func mustResolve(t *testing.T, pod *lab.Pod, name string, want lab.Addrs) {
	t.Helper()
	lab.Eventually(t, pod.Name+" to resolve "+name, func() error {
		out, err := pod.Exec("probe", "dns", name)
		if err != nil {
			return err
		}
		got := lab.ParseAddrs(strings.Fields(out)...)
		return lab.Expect(got.V4() == want.V4() && got.V6() == want.V6(), "got %v, want %v", got, want)
	})
}

func TestLogsExecAndPortForward(t *testing.T) {
	s := shared(t)
	ns := s.Namespace(t)
	nodes := []*lab.Node{s.Server, s.Agent}
	for _, node := range nodes {
		ns.StartPod(t, "on-"+node.Name, node)
	}
	for i, node := range nodes {
		pod := ns.WaitPod(t, "on-"+node.Name)
		local := fmt.Sprintf("127.0.0.1:%d", 7100+i)
		forward := s.Server.Start(t, "skerry", "kubectl", "port-forward", "-n", ns.Name, pod.Name, fmt.Sprintf("%d:%d", 7100+i, lab.Port))
		lab.Eventually(t, "the logs of "+pod.Name, func() error {
			logs := s.Kubectl(t, "logs", "-n", ns.Name, pod.Name)
			return lab.Expect(strings.Contains(logs, pod.Name+" is serving"), "they are %q", logs)
		})
		out, err := s.Server.ExecInput("hello ", "skerry", "kubectl", "exec", "-i", "-n", ns.Name, pod.Name, "--", "sh", "-c", "cat; hostname")
		if want := "hello " + pod.Name + "\n"; out != want {
			t.Errorf("exec printed %q, want %q: %v", out, want, err)
		}
		forward.WaitFor(t, "Forwarding from "+local)
		if answer, err := s.Server.Ask("tcp", local); answer.Server != pod.Name {
			t.Errorf("port-forward reached %v: %v", answer, err)
		}
		forward.Stop(t)
	}
}

const countOutgoingDNS = `nft -f - <<END
table inet watch {
	chain forward {
		type filter hook forward priority filter
		meta l4proto { tcp, udp } th dport 53 counter
	}
}
END`

func TestPodsFollowTheHostsResolvers(t *testing.T) {
	s := plain(t)
	pod := s.Namespace(t).Pod(t, "client", s.Server)
	mustResolve(t, pod, "outside.test", s.Outside.Addrs())
	original := s.Server.ReadFile(t, "/etc/resolv.conf")
	defer s.Server.WriteFile(t, "/etc/resolv.conf", original)
	s.Router.Run(t, countOutgoingDNS)

	t.Log("systemd-resolved takes over, with another resolver behind it")
	resolver := s.Lab.Host(t, "resolver", s.Home)
	resolver.ServeDNS(t, resolver.IP(), map[string]lab.Addrs{"other.test": resolver.Addrs()})
	s.Server.WriteFile(t, "/run/systemd/resolve/resolv.conf", "nameserver "+resolver.IP().String()+"\n")
	s.Server.WriteFile(t, "/etc/resolv.conf", "nameserver 127.0.0.53\n")
	mustResolve(t, pod, "other.test", resolver.Addrs())

	t.Log("the host is left with no resolver")
	s.Server.Run(t, "rm -r /run/systemd; : >/etc/resolv.conf")
	s.Server.Skerry.WaitFor(t, "names no resolver")
	lab.Eventually(t, "outside names to fail", func() error {
		out, err := pod.Exec("probe", "dns", "other.test.")
		return lab.Expect(err != nil, "other.test is %s", out)
	})
	mustResolve(t, pod, "kubernetes.default.svc.cluster.local.", lab.ParseAddrs("10.43.0.1"))
	mustMention(t, s.Router.Run(t, "nft list table inet watch; nft delete table inet watch"), "counter packets 0 ")
}

package vm

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/lab"
)

const (
	// ledgerNamespace exists from the start.
	ledgerNamespace = "kube-node-lease"
	// fewAddons keeps the emulated starts short.
	fewAddons = "coredns,traefik,metrics-server,local-storage"
	// The files that show how far a first start has come.
	unpackingPrograms = lab.DataDir + "/data/*.partial/containerd-shim*"
	unpackingImages   = lab.DataDir + "/agent/containerd/*.overlayfs/snapshots/*/fs/*"
)

// install leaves skerry enabled but not started.
func (g *guest) install(t *testing.T, variables, args string) {
	release := g.terminal.ServeRelease(t)
	release.Put("/probe.tar", []byte(lab.ImageArchive(t, lab.Image)))
	g.run(t, "curl -fsS --create-dirs -o "+lab.DataDir+"/agent/images/probe.tar "+release.URL+"/probe.tar; sync")
	g.run(t, "curl -fsS "+release.URL+"/install.sh | INSTALL_SKERRY_SKIP_START=true "+variables+" sh -s - "+args)
}

// cutPowerAfter runs a script, cuts the power as soon as it ends, and boots again.
func (g *guest) cutPowerAfter(t *testing.T, script string) {
	t.Helper()
	g.run(t, script)
	g.cutPower(t)
	g.powerOn(t)
}

// untilExists is a script that ends when a file matches the pattern.
func untilExists(pattern string) string {
	return "until compgen -G '" + pattern + "'; do sleep 0.1; done"
}

// untilRotating is a script that asks for new keys, and ends when the first file in dir has changed.
func untilRotating(dir string) string {
	return `touch /run/mark; systemd-run --quiet skerry certificate rotate
		until [ -n "$(find ` + dir + `/ -newer /run/mark \( -name '*.key*' -o -name '*.crt*' -o -name '*.pem*' \))" ]; do :; done`
}

// mustBeReady also refuses a start that needed several tries, or that left a certificate unusable.
func (g *guest) mustBeReady(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "skerry to be ready", func() error {
		out, err := g.exec(t, "sleep 3; journalctl --boot --unit skerry --output cat")
		if err == nil && strings.Contains(out, "\nerror: ") {
			return fmt.Errorf("%w: it printed:\n%s", lab.ErrHopeless, out)
		}
		return lab.Expect(strings.Contains(out, "is ready"), "%v: it printed:\n%s", err, out)
	})
	t.Log(g.run(t, "journalctl --boot --unit skerry --output cat | grep -i damaged || true"))
	g.run(t, "skerry certificate check")
}

// mustServe starts a new pod on the machine, and calls it.
func (g *guest) mustServe(t *testing.T, api kubernetes.Interface, name string, port int32) {
	t.Helper()
	pod := lab.ProbePod(name, nil)
	pod.Spec.NodeName = "vm"
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: lab.Port, HostPort: port}}
	lab.Eventually(t, "the API to take a pod", func() error {
		_, err := api.CoreV1().Pods("default").Create(t.Context(), pod, metav1.CreateOptions{})
		return err
	})
	lab.Reach(t, g.terminal, "tcp", fmt.Sprint(guestAddr, ":", port))
}

// cutPowerDuringWrites returns the names of the ConfigMaps that were acknowledged.
func (g *guest) cutPowerDuringWrites(t *testing.T, api kubernetes.Interface) (acknowledged []string) {
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	var mu sync.Mutex
	for writer := range 4 {
		writers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("write-", writer, "-", n)}}
				if _, err := api.CoreV1().ConfigMaps(ledgerNamespace).Create(ctx, object, metav1.CreateOptions{}); err == nil {
					mu.Lock()
					acknowledged = append(acknowledged, object.Name)
					mu.Unlock()
				}
			}
		})
	}
	lab.Eventually(t, "100 writes", func() error {
		mu.Lock()
		defer mu.Unlock()
		return lab.Expect(len(acknowledged) >= 100, "there are %d", len(acknowledged))
	})
	g.cutPower(t)
	stop()
	writers.Wait()
	g.powerOn(t)
	return acknowledged
}

func (g *guest) client(t *testing.T) kubernetes.Interface {
	config := g.terminal.RESTConfig(t, g.run(t, "cat "+lab.Kubeconfig))
	config.Host, config.Timeout = "https://"+guestAddr+":6443", time.Minute
	return kubernetes.NewForConfigOrDie(config)
}

func TestPowerCutsOnAServer(t *testing.T) {
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	g := boot(t, l, home, l.Host(t, "client", home))
	g.install(t, "", "server --disable "+fewAddons)

	t.Log("during the first start")
	g.cutPowerAfter(t, "systemctl start --no-block skerry; "+untilExists(lab.DataDir+"/server/db/state.db"))
	g.cutPowerAfter(t, untilExists(lab.DataDir+"/server/tls/*.crt"))
	g.cutPowerAfter(t, untilExists(unpackingImages))
	g.mustBeReady(t)
	api := g.client(t)
	g.mustServe(t, api, "first", 81)

	t.Log("during writes")
	acknowledged := g.cutPowerDuringWrites(t, api)
	g.mustBeReady(t)
	for _, name := range acknowledged {
		if _, err := api.CoreV1().ConfigMaps(ledgerNamespace).Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			t.Errorf("an acknowledged write: %v", err)
		}
	}
	t.Logf("%d writes were acknowledged", len(acknowledged))

	t.Log("during a renewal")
	g.cutPowerAfter(t, untilRotating(lab.DataDir+"/server/tls"))
	g.mustBeReady(t)
	g.mustServe(t, g.client(t), "last", 82)
	lab.Reach(t, g.terminal, "tcp", guestAddr+":81")
}

// Without its token, an agent has only its key and certificate to prove who it is.
func TestPowerCutsOnAnAgent(t *testing.T) {
	l := lab.New(t)
	home := l.LAN(t, "192.168.1.0/24")
	c := lab.StartServer(t, l.Host(t, "server", home), lab.Options{Config: "disable-agent: true\ndisable: " + fewAddons})
	g := boot(t, l, home, l.Host(t, "client", home))
	g.run(t, "mkdir -p /etc/skerry/config.yaml.d; echo 'token: "+c.Token+"' >/etc/skerry/config.yaml.d/token.yaml")
	g.install(t, "K3S_URL="+c.URL, "agent")

	t.Log("during the first start")
	g.cutPowerAfter(t, "systemctl start --no-block skerry; "+untilExists(unpackingPrograms))
	g.mustBeReady(t)

	t.Log("during a renewal")
	g.run(t, "rm /etc/skerry/config.yaml.d/token.yaml; sync")
	g.cutPowerAfter(t, untilRotating(lab.DataDir+"/agent/pki"))
	g.mustBeReady(t)
	g.mustServe(t, c, "web", 81)
}

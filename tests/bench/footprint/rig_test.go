// Package footprint measures what a cluster costs, beside upstream's programs run one by one.
package footprint

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/lab"
)

const (
	// Traefik's chart is on the internet, which the lab is not.
	defaults  = "disable: traefik"
	serviceIP = "10.43.0.80"
	pollEvery = 25 * time.Millisecond
)

// contender is a one-node cluster, installed on a host.
type contender interface {
	// start returns a client, and when the API became ready.
	start(b *testing.B) (kubernetes.Interface, time.Time)
	stop(b *testing.B)
}

// contenders are skerry and then its rival. Figures come in the same order.
var contenders = [2]func(*testing.B, *lab.Host) contender{newSkerry, newBaseline}

type samples [2][]float64

func (s *samples) add(side int, value float64) { s[side] = append(s[side], value) }

// inTurn calls measure for both sides in each round, and changes which goes first.
func inTurn(rounds int, measure func(side int)) {
	for round := range rounds {
		measure(round % 2)
		measure(1 - round%2)
	}
}

type skerry struct{ *lab.Node }

func newSkerry(b *testing.B, host *lab.Host) contender {
	host.WriteFile(b, lab.ConfigFile, defaults)
	return skerry{lab.NewNode(b, host, lab.Options{}, "server")}
}

func (c skerry) start(b *testing.B) (kubernetes.Interface, time.Time) {
	c.Up(b)
	var kubeconfig []byte
	poll(b, "the kubeconfig", func() (err error) {
		kubeconfig, err = os.ReadFile(fmt.Sprintf("/proc/%d/root%s", c.InitPID(), lab.Kubeconfig))
		return err
	})
	client := clientOf(b, c.Host, string(kubeconfig))
	return client, awaitAPI(b, client)
}

func (c skerry) stop(b *testing.B) { c.Skerry.Stop(b) }

// site is a contender whose pod has answered through a Service.
type site struct {
	contender
	host   *lab.Host
	client kubernetes.Interface
	// firstAnswer is how long that took from its first start.
	firstAnswer time.Duration
}

var hosts int

func newSite(b *testing.B, l *lab.Lab, side int) site {
	hosts++
	s := site{host: l.Host(b, fmt.Sprint([]string{"skerry-", "baseline-"}[side], hosts), l.LAN(b, "192.168.1.0/24"))}
	s.contender = contenders[side](b, s.host)
	started := time.Now()
	s.client, _ = s.start(b)
	core := s.client.CoreV1()
	poll(b, "the Service to be accepted", func() error {
		_, err := core.Services(metav1.NamespaceDefault).Create(b.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: "web"},
			Spec:       corev1.ServiceSpec{ClusterIP: serviceIP, Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: lab.Port}}},
		}, metav1.CreateOptions{})
		return err
	})
	poll(b, "the pod to be accepted", func() error {
		_, err := core.Pods(metav1.NamespaceDefault).Create(b.Context(), lab.ProbePod("web", nil), metav1.CreateOptions{})
		return err
	})
	address := fmt.Sprint(serviceIP, ":", lab.Port)
	poll(b, "the pod to answer", func() error { return connect(s.host, address) })
	lab.Reach(b, s.host, "tcp", address)
	s.firstAnswer = time.Since(started)
	return s
}

func clientOf(b *testing.B, host *lab.Host, kubeconfig string) kubernetes.Interface {
	config := host.RESTConfig(b, kubeconfig)
	config.ContentType = runtime.ContentTypeProtobuf
	return must(kubernetes.NewForConfig(config))
}

func awaitAPI(b *testing.B, client kubernetes.Interface) time.Time {
	poll(b, "the API", func() error {
		return client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(b.Context()).Error()
	})
	return time.Now()
}

// connect gives up before TCP would try again, which is only after a second.
func connect(from *lab.Host, address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), pollEvery)
	defer cancel()
	conn, err := from.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// poll is lab.Eventually at an even pace, fine enough to time a start by.
func poll(b *testing.B, what string, condition func() error) {
	b.Helper()
	for started := time.Now(); ; time.Sleep(pollEvery) {
		err := condition()
		if err == nil {
			return
		}
		if time.Since(started) > 3*time.Minute {
			b.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

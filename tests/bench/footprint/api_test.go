package footprint

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/bench/figure"
	"skerry/tests/lab"
)

const listed = 5000

// write creates count ConfigMaps of 1 KiB, and returns how many it made a second.
func write(b *testing.B, client kubernetes.Interface, namespace string, writers, count int) float64 {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}, Data: map[string]string{"text": strings.Repeat("x", 1024)}}
	started := time.Now()
	inParallel(b, writers, count, func(int) error {
		_, err := client.CoreV1().ConfigMaps(namespace).Create(b.Context(), object.DeepCopy(), metav1.CreateOptions{})
		return err
	})
	return float64(count) / time.Since(started).Seconds()
}

func inParallel(b *testing.B, workers, count int, do func(i int) error) {
	var group errgroup.Group
	var next atomic.Int64
	for range workers {
		group.Go(func() (err error) {
			for i := int(next.Add(1)); i <= count && err == nil; i = int(next.Add(1)) {
				err = do(i - 1)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
}

// BenchmarkAPI compares two clusters that both sync each write before they answer.
func BenchmarkAPI(b *testing.B) {
	l := lab.New(b)
	clients := [2]kubernetes.Interface{newSite(b, l, 0).client, newSite(b, l, 1).client}
	for _, client := range clients {
		write(b, client, metav1.NamespaceDefault, 16, listed)
	}
	var lists samples
	inTurn(15, func(side int) {
		started := time.Now()
		list := must(clients[side].CoreV1().ConfigMaps(metav1.NamespaceDefault).List(b.Context(), metav1.ListOptions{}))
		lists.add(side, 1/time.Since(started).Seconds())
		if len(list.Items) < listed {
			b.Fatalf("only %d objects were listed", len(list.Items))
		}
	})
	figure.Compare(b, fmt.Sprint("list of ", listed), "lists/s", lists[0], lists[1])
	for _, load := range []struct{ writers, count int }{{1, 400}, {16, 1500}} {
		var rates samples
		inTurn(7, func(side int) {
			rates.add(side, write(b, clients[side], metav1.NamespaceSystem, load.writers, load.count))
		})
		figure.Compare(b, fmt.Sprint("writes from ", load.writers), "writes/s", rates[0], rates[1])
	}
}

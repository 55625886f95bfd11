package publish

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/nodeapi"
)

type node struct {
	mu           sync.Mutex
	findings     []health.Finding
	examinations int
	condition    corev1.NodeCondition
	events       []string
}

func (n *node) with(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *node) Create(_ context.Context, event *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	n.with(func() { n.events = append(n.events, event.Reason) })
	return event, nil
}

func TestAFindingBecomesAConditionAndOneEventAndAHealthyNodeIsSeldomExamined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{}
		go Publisher{
			Node: "a", Problems: &latest.Signal{}, Events: n,
			SetCondition: func(c corev1.NodeCondition) { n.with(func() { n.condition = c }) },
			Glance: func(context.Context) (found bool) {
				n.with(func() { found = len(n.findings) > 0 })
				return found
			},
			Examine: func(context.Context) (report nodeapi.Report, _ error) {
				n.with(func() { n.examinations, report.Findings = n.examinations+1, n.findings })
				return report, nil
			},
		}.Run(t.Context())
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			n.with(func() {
				if got := fmt.Sprint(n.condition.Status, " ", n.condition.Reason, " ", n.events); got != want {
					t.Errorf("got %s, want %s", got, want)
				}
			})
		}
		expect(time.Hour, "False NoFindings []")
		n.with(func() {
			if n.findings = []health.Finding{{Problem: health.New("disk-full", "full")}}; n.examinations > 6 {
				t.Errorf("%d examinations in a healthy hour", n.examinations)
			}
		})
		expect(glanceInterval+time.Second, "True DiskFull [DiskFull]")
		expect(eventInterval-time.Minute, "True DiskFull [DiskFull]")
		expect(2*time.Minute, "True DiskFull [DiskFull DiskFull]")
		n.with(func() { n.findings = nil })
		expect(glanceInterval+time.Second, "False NoFindings [DiskFull DiskFull]")
	})
}

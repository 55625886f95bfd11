package publish

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"skerry/pkg/health"
	"skerry/pkg/latest"
	"skerry/pkg/nodeapi"
	"skerry/pkg/warnings"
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

// api takes a repeated Event as a new one.
func (n *node) api() *fake.Clientset {
	api := &fake.Clientset{}
	api.AddReactor("*", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
		create, isNew := action.(clienttesting.CreateAction)
		if !isNew {
			return true, nil, apierrors.NewNotFound(corev1.Resource("events"), "")
		}
		n.with(func() { n.events = append(n.events, create.GetObject().(*corev1.Event).Reason) })
		return true, create.GetObject(), nil
	})
	return api
}

func TestAFindingBecomesAConditionAndOneEventAndAHealthyNodeIsSeldomExamined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{}
		go Publisher{
			Node: "a", Problems: &latest.Signal{}, Events: warnings.New(t.Context(), n.api(), "skerry"),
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
		expect(warnings.Interval-time.Minute, "True DiskFull [DiskFull]")
		expect(2*time.Minute, "True DiskFull [DiskFull DiskFull]")
		n.with(func() { n.findings = nil })
		expect(glanceInterval+time.Second, "False NoFindings [DiskFull DiskFull]")
	})
}

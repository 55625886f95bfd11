package helmcharts

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/apicache"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/reconcile"
)

const (
	// orphanGrace lets a HelmChart come after its HelmChartConfig.
	orphanGrace  = 10 * time.Second
	orphanSource = "HelmChartConfigs"
)

type named = *metav1.PartialObjectMetadata

// reportOrphans reports the HelmChartConfigs that have no HelmChart, until ctx ends.
func (c *controller) reportOrphans(ctx context.Context, allCharts, allConfigs *apicache.Cache[named]) {
	defer c.Problems.Set(orphanSource)
	graces, told := map[types.UID]health.Grace{}, map[types.UID]bool{}
	loop := reconcile.Loop{Inputs: []reconcile.Input{allCharts, allConfigs}}
	loop.Run(ctx, func(ctx context.Context, _ bool) reconcile.Next {
		chartList, whole := allCharts.List()
		configList, _ := allConfigs.List()
		next, now := reconcile.Done, time.Now()
		lasting, telling := map[types.UID]health.Grace{}, map[types.UID]bool{}
		var problems []health.Problem
		for _, config := range configList {
			problem, orphaned := orphan(config, chartList)
			grace := cmp.Or(graces[config.UID], health.Grace{Period: orphanGrace})
			over := grace.Over(now, whole && orphaned)
			if lasting[config.UID], telling[config.UID] = grace, over; over {
				problems = append(problems, problem)
			} else if grace.Troubled() {
				next = reconcile.After(orphanGrace - grace.Lasted(now))
			}
			if over && !told[config.UID] {
				c.warn(ctx, "HelmChartConfig", config, "NoHelmChart", problem.Error())
			}
		}
		graces, told = lasting, telling
		c.Problems.Set(orphanSource, problems[:min(len(problems), ignored.MaxNotes)]...)
		return next
	})
}

func orphan(config named, chartList []named) (health.Problem, bool) {
	problem := health.New("helm-config-unused",
		"the HelmChartConfig %s/%s has no effect: no HelmChart has that namespace and name", config.Namespace, config.Name).
		Fix("give it those of the HelmChart that it is for, or delete it")
	for _, chart := range chartList {
		if chart.Name == config.Name && chart.Namespace == config.Namespace {
			return health.Problem{}, false
		} else if chart.Name == config.Name {
			problem = problem.Fix("move it to the namespace %s, which has a HelmChart of that name", chart.Namespace)
		}
	}
	return problem, true
}

package helmcharts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"skerry/pkg/health"
	"skerry/pkg/helmtask"
	"skerry/pkg/ignored"
)

const (
	// ignoredReason is that of the Events, and the type of a condition that a chart has only while it is true.
	ignoredReason = "FieldIgnored"

	managedByAnnotation = "helmcharts.cattle.io/managed-by"
	k3sFinalizer        = "wrangler.cattle.io/on-helm-chart-remove"
)

// jobFields leaves out bootstrap: every chart is installed without a pod network, which is what it asks for.
var jobFields = []string{"helmVersion", "jobImage", "podSecurityContext", "securityContext"}

func jobFieldsOf(chart *unstructured.Unstructured) []string {
	spec, _ := chart.Object["spec"].(map[string]any)
	return slices.DeleteFunc(slices.Clone(jobFields), func(field string) bool {
		return spec[field] == nil || spec[field] == ""
	})
}

// withNotes returns the status with the condition about ignored fields, and the notes that are news.
func withNotes(in *inputs, status chartStatus) (chartStatus, []health.Problem) {
	notes, before := in.notes(status), ""
	if condition := meta.FindStatusCondition(status.Conditions, ignoredReason); condition != nil {
		before = condition.Message
	}
	status.Conditions = slices.Clone(status.Conditions)
	if len(notes) == 0 {
		meta.RemoveStatusCondition(&status.Conditions, ignoredReason)
		return status, nil
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: ignoredReason, Status: metav1.ConditionTrue, Reason: ignoredReason,
		Message: health.Join(notes, "\n"), ObservedGeneration: in.chart.Generation,
	})
	return status, slices.DeleteFunc(notes, func(note health.Problem) bool {
		return strings.Contains(before, note.Error())
	})
}

// notes returns what the chart and its HelmChartConfig ask for, and the release does not get.
func (in *inputs) notes(status chartStatus) []health.Problem {
	notes := slices.Concat(in.sourceNotes(status), in.metadataNotes())
	for _, field := range in.jobFields {
		notes = append(notes, ignored.Field("spec."+field, "skerry runs Helm 4 itself, with no Job").
			Fix("remove it; what is meant for the chart's own pods goes in the values"))
	}
	if status.UnknownValues != "" {
		notes = append(notes, ignored.Field("a value", "the chart's schema does not know it: "+status.UnknownValues).
			Fix("look up what has replaced it in the chart's values.yaml"))
	}
	force := cmp.Or(in.config.ForceConflicts, in.chart.Spec.ForceConflicts)
	if force != nil && *force && in.serverSide() == "false" {
		notes = append(notes, ignored.Field("spec.forceConflicts", "serverSide is false").Fix("remove one of the two"))
	}
	for _, secret := range slices.Concat(in.chart.Spec.ValuesSecrets, in.config.ValuesSecrets) {
		if len(secret.Keys) == 0 {
			notes = append(notes, ignored.Field(fmt.Sprintf("the Secret %.253s in valuesSecrets", secret.Name),
				"it is given no keys").
				Fix("list the keys that hold values"))
		}
	}
	return notes[:min(len(notes), ignored.MaxNotes)]
}

func (in *inputs) sourceNotes(status chartStatus) (notes []health.Problem) {
	spec := in.chart.Spec
	source := helmtask.Source{
		Content: spec.ChartContent, Chart: strings.TrimSpace(spec.Chart), Version: strings.TrimSpace(spec.Version),
	}
	origin := source.Origin()
	local := origin == helmtask.Inline || origin == helmtask.Static
	fixed := local || origin == helmtask.Archive
	unused := map[string]bool{
		"chart":                 spec.Chart != "" && origin == helmtask.Inline,
		"repo":                  spec.Repo != "" && origin != helmtask.Repository,
		"version":               fixed && status.reason() == deployed && !source.Admits(status.Chart),
		"plainHTTP":             fixed && spec.PlainHTTP,
		"dockerRegistrySecret":  fixed && spec.DockerRegistrySecret.Name != "",
		"authSecret":            local && spec.AuthSecret.Name != "",
		"repoCA":                local && spec.RepoCA != "",
		"repoCAConfigMap":       local && spec.RepoCAConfigMap.Name != "",
		"insecureSkipTLSVerify": local && spec.InsecureSkipTLSVerify,
	}
	for _, field := range slices.Sorted(maps.Keys(unused)) {
		if unused[field] {
			notes = append(notes, ignored.Field("spec."+field, "the chart comes from "+string(origin)).
				Fix("remove it, or name a chart in a repository or a registry"))
		}
	}
	if spec.AuthPassCredentials && spec.AuthSecret.Name == "" {
		notes = append(notes, ignored.Field("spec.authPassCredentials", "there is no authSecret").Fix("name one"))
	}
	return notes
}

func (in *inputs) metadataNotes() []health.Problem {
	annotations := in.chart.Annotations
	notes := ignored.Keys{Annotations: []string{helmtask.TrustAnnotation, redeployAnnotation}}.Unknown(&in.chart)
	if !slices.Contains([]string{"", "true", "false"}, annotations[helmtask.TrustAnnotation]) {
		notes = append(notes, ignored.Field("annotation "+helmtask.TrustAnnotation, "it is no switch").
			Fix(`write "true" or "false"`))
	}
	if by := annotations[managedByAnnotation]; by != "" && by != "helm-controller" {
		notes = append(notes, ignored.Field("annotation "+managedByAnnotation, "skerry installs the chart all the same").
			Fix("to leave it to another controller, add annotation %s", unmanagedAnnotation))
	}
	if slices.Contains(in.chart.Finalizers, k3sFinalizer) {
		notes = append(notes, ignored.Field("finalizer "+k3sFinalizer, "it is k3s's, and would hold up a deletion for ever").
			Fix("remove it"))
	}
	return notes
}

package helmcharts

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"text/template"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"skerry/pkg/helmtask"
)

// deployedWith returns the inputs of a chart whose release has my-note-1.2.0-rc.1.
func deployedWith(t *testing.T, text string) *inputs {
	t.Helper()
	object, in := &unstructured.Unstructured{}, &inputs{}
	err := yaml.Unmarshal([]byte("{kind: HelmChart, "+text+"}"), object)
	if err == nil {
		in.chart, err = decode[helmChart](object)
	}
	if err != nil {
		t.Fatal(err)
	}
	in.jobFields = jobFieldsOf(object)
	in.chart.Status = statusAfter(in, "ns", helmtask.Outcome{Chart: "my-note-1.2.0-rc.1"})
	return in
}

func TestWhatAReleaseDoesNotGetIsNoted(t *testing.T) {
	const archive, static = `chart: "https://a.test/n.tgz"`, `chart: "https://%{KUBERNETES_API}%/static/n.tgz"`
	for text, want := range map[string]string{
		`spec: {chart: n1, repo: "https://a.test", version: "9", bootstrap: true, plainHTTP: true}`: "",
		`spec: {chart: "oci://a.test/n", version: "9", dockerRegistrySecret: {name: a}}`:            "",
		`spec: {` + archive + `, version: 1.2.0-rc.1, authSecret: {name: a}}`:                       "",

		`spec: {` + archive + `, version: 2.0.0}`:                                 "spec.version is ignored",
		`spec: {` + archive + `, repo: "https://b.test"}`:                         "spec.repo is ignored",
		`spec: {` + static + `, authSecret: {name: a}}`:                           "server/static",
		`spec: {chart: a, chartContent: YQ==}`:                                    "comes from chartContent",
		`spec: {forceConflicts: true, serverSide: false}`:                         "serverSide is false",
		`spec: {jobImage: a}`:                                                     "spec.jobImage is ignored",
		`spec: {securityContext: {runAsUser: 1}}`:                                 "goes in the values",
		`spec: {authPassCredentials: true}`:                                       "no authSecret",
		`spec: {valuesSecrets: [{name: a}]}`:                                      "no keys",
		`metadata: {annotations: {skerry.io/trust-values-secret: "true"}}`:        "did you mean",
		`metadata: {annotations: {skerry.io/trust-values-secrets: "yes"}}`:        `write "true"`,
		`metadata: {annotations: {` + managedByAnnotation + `: helm-controller}}`: "",
		`metadata: {annotations: {` + managedByAnnotation + `: mine}}`:            unmanagedAnnotation,
		`metadata: {finalizers: [` + k3sFinalizer + `]}`:                          "hold up a deletion",
	} {
		in := deployedWith(t, text)
		notes := in.notes(in.chart.Status)
		if len(notes) != min(len(want), 1) || !strings.Contains(fmt.Sprint(notes), want) {
			t.Errorf("%s: want %q, got %v", text, want, notes)
		}
	}
}

func TestANoteIsNewsOnceAndUpgradesNothing(t *testing.T) {
	in, plain := deployedWith(t, "spec: {jobImage: a}"), deployedWith(t, "spec: {}")
	first, news := withNotes(in, in.chart.Status)
	second, again := withNotes(in, first)
	if len(news) != 1 || len(again) != 0 || !reflect.DeepEqual(first, second) || !second.finished(plain.digest()) ||
		!meta.IsStatusConditionTrue(second.Conditions, ignoredReason) {
		t.Errorf("got %v, then %v and %+v", news, again, second)
	}
	if mended, _ := withNotes(plain, second); meta.FindStatusCondition(mended.Conditions, ignoredReason) != nil {
		t.Errorf("without the field the status is %+v", mended)
	}
}

func TestAHelmChartConfigNeedsItsChart(t *testing.T) {
	at := func(namespace, name string) named {
		return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	}
	chartList := []named{at("apps", "traefik"), at("kube-system", "traefik")}
	for config, want := range map[named]string{
		at("kube-system", "traefik"): "", at("default", "traefik"): "to the namespace kube-system",
		at("apps", "shop"): "delete it",
	} {
		problem, orphaned := orphan(config, chartList)
		if orphaned != (want != "") || !strings.Contains(problem.Remedy, want) {
			t.Errorf("%s/%s: got %v", config.Namespace, config.Name, problem)
		}
	}
}

func TestEveryFieldOfTheSchemasIsReadOrNoted(t *testing.T) {
	var text bytes.Buffer
	if err := template.Must(template.ParseFiles("../../../manifests/helm.yaml")).Execute(&text, nil); err != nil {
		t.Fatal(err)
	}
	type schema struct{ Properties map[string]schema }
	documents := strings.Split(text.String(), "\n---\n")
	for i, spec := range []reflect.Type{reflect.TypeFor[chartSpec](), reflect.TypeFor[tuning]()} {
		var definition struct {
			Spec struct {
				Versions []struct {
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		if err := yaml.Unmarshal([]byte(documents[i]), &definition); err != nil {
			t.Fatal(err)
		}
		var heeded []string
		if i == 0 {
			heeded = append(slices.Clone(jobFields), "bootstrap")
		}
		for _, field := range reflect.VisibleFields(spec) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				heeded = append(heeded, name)
			}
		}
		accepted := slices.Sorted(maps.Keys(definition.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties))
		if slices.Sort(heeded); !slices.Equal(accepted, heeded) {
			t.Errorf("the schema accepts\n%v, and the controller heeds\n%v", accepted, heeded)
		}
	}
}

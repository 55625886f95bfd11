package e2e

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

func TestSchemasAreThereWhenAskedFor(t *testing.T) {
	s := shared(t)
	for _, output := range []string{"plaintext", "plaintext-openapiv2"} {
		mustMention(t, s.Kubectl(t, "explain", "-o", output, "pod.spec.hostNetwork"), `hostNetwork <boolean>`, `host's network namespace`)
		mustMention(t, s.Kubectl(t, "explain", "-o", output, "deployment.spec.replicas"), `replicas <integer>`)
		mustMention(t, s.Kubectl(t, "explain", "-o", output, "crd.spec.scope"), `scope <string>`)
		mustMention(t, s.Kubectl(t, "explain", "-o", output, "podmetrics.containers"), `usage\s+<map`)
	}
	for _, path := range []string{"helmchart.spec", "helmchart.spec.valuesSecrets", "helmchart.status", "helmchartconfig.spec"} {
		if fields := s.Kubectl(t, "explain", path); strings.Contains(fields, "<no description>") || strings.Contains(fields, "<empty>") {
			t.Errorf("%s lacks a description:\n%s", path, fields)
		}
	}
	mustMention(t, s.Kubectl(t, "get", "--raw", "/openapi/v3"), `"api/v1"`, `"apis/batch/v1"`, `"apis/apiregistration.k8s.io/v1"`)
}

func TestControllersWriteAsSkerry(t *testing.T) {
	mustMention(t, shared(t).Kubectl(t, "get", "-n", "kube-system", "deployment/coredns", "--show-managed-fields",
		"-o", `jsonpath={.metadata.managedFields[?(@.subresource=="status")].manager}`), `^skerry$`)
}

func TestKindsPrintTheirOwnColumns(t *testing.T) {
	mustMention(t, shared(t).Kubectl(t, "get", "-A", "nodes,services,priorityclasses,clusterrolebindings,leases"),
		`STATUS +ROLES`, `TYPE +CLUSTER-IP`, `VALUE +GLOBAL-DEFAULT`, `ROLE +AGE`, `HOLDER +AGE`)
}

func TestAdmissionPoliciesAreTypeChecked(t *testing.T) {
	policies := shared(t).AdmissionregistrationV1().ValidatingAdmissionPolicies()
	created, err := policies.Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "misspelt-"},
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"deployments"}},
			}}}},
			Validations: []admissionv1.Validation{{Expression: "object.spec.replicas > 1"}, {Expression: "object.spec.replikas > 1"}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, "a warning of the misspelt field alone", func() error {
		policy, err := policies.Get(t.Context(), created.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		checked := policy.Status.TypeChecking
		return lab.Expect(checked != nil && len(checked.ExpressionWarnings) == 1 &&
			strings.Contains(checked.ExpressionWarnings[0].Warning, "undefined field 'replikas'"), "the status is %+v", checked)
	})
}

// An aggregated API server is not ready until it has listed the parameters of every policy in the cluster.
func TestNoPolicyOfSkerrysHasParameters(t *testing.T) {
	const kinds = "validatingadmissionpolicies,mutatingadmissionpolicies"
	listed := shared(t).Kubectl(t, "get", kinds, "-o", `jsonpath={range .items[*]}{.metadata.name}={.spec.paramKind}{"\n"}{end}`)
	if mustMention(t, listed, `node-claims\.skerry\.io=\n`); strings.Contains(listed, "skerry.io={") {
		t.Error(listed)
	}
}

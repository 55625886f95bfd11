package helmcharts

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"skerry/pkg/helmtask"
	"skerry/pkg/upstream/helm/embedded"
)

const defaultTimeout = 5 * time.Minute

// inputs gathers a task from a HelmChart, its HelmChartConfig, and what they name in their namespace.
type inputs struct {
	core   typedcorev1.CoreV1Interface
	chart  helmChart
	config tuning
	// gatewayAPI says that its CRDs come with Traefik.
	gatewayAPI bool
	// jobFields are those about k3s's Job that the chart has. They are no part of the digest.
	jobFields []string
	// versions stand in the digest for the Secrets' content, which a status must not give away.
	versions []string
	// filled and vacant name the keys of valuesSecrets that hold something, and those that do not.
	filled, vacant []string
}

func (in *inputs) policy() failurePolicy {
	return cmp.Or(in.config.FailurePolicy, in.chart.Spec.FailurePolicy)
}

func (in *inputs) serverSide() string {
	for _, given := range []any{in.config.ServerSide, in.chart.Spec.ServerSide} {
		if given != nil {
			return fmt.Sprint(given)
		}
	}
	return "auto"
}

func (in *inputs) readsSecrets() bool {
	return len(in.chart.Spec.ValuesSecrets)+len(in.config.ValuesSecrets) > 0
}

// confined is false in kube-system, whose Secrets make their editors cluster-admin in any case.
func (in *inputs) confined() bool {
	return in.readsSecrets() && in.chart.Namespace != metav1.NamespaceSystem && in.chart.Annotations[helmtask.TrustAnnotation] != "true"
}

// digest changes when the release should.
func (in *inputs) digest() string {
	encoded, _ := json.Marshal([]any{in.chart.Spec, in.config, in.versions}) // All of it was decoded from JSON.
	return fmt.Sprintf("%.12x", sha256.Sum256(append(encoded, in.chart.Annotations[redeployAnnotation]...)))
}

// release is all that an uninstall needs. A timeout that cannot be read must not stand in its way.
func (in *inputs) release() helmtask.Task {
	chart := in.chart
	task := helmtask.Task{
		Name: chart.Name, Owner: chart.Namespace, Driver: chart.Spec.Driver, Timeout: defaultTimeout, Hooks: chart.Status.Hooks,
		Namespace: cmp.Or(chart.Status.Namespace, chart.Spec.TargetNamespace, chart.Namespace),
	}
	if timeout, err := time.ParseDuration(chart.Spec.Timeout); err == nil && timeout > 0 {
		task.Timeout = min(timeout, 24*time.Hour)
	}
	return task
}

// task is complete but for its Source.
func (in *inputs) task(ctx context.Context) (helmtask.Task, error) {
	spec, task := in.chart.Spec, in.release()
	if timeout, err := time.ParseDuration(spec.Timeout); spec.Timeout != "" && (err != nil || timeout < 0) {
		return task, fmt.Errorf("timeout is %.40q; write a duration such as 90s or 10m", spec.Timeout)
	}
	if wanted := cmp.Or(spec.TargetNamespace, in.chart.Namespace); wanted != task.Namespace {
		return task, fmt.Errorf("the release is in %s and cannot move to %s; put targetNamespace back, or delete this HelmChart and make it again", task.Namespace, wanted)
	}
	task.CreateNamespace, task.TakeOwnership, task.Reinstall = spec.CreateNamespace, spec.TakeOwnership, in.policy() == reinstall
	task.ForceConflicts = *cmp.Or(in.config.ForceConflicts, spec.ForceConflicts, new(true))
	task.AsOnK3s = in.chart.Namespace == metav1.NamespaceSystem && in.chart.Name == "traefik" && spec.Chart == "traefik"
	if task.GatewayAPI = task.AsOnK3s && in.gatewayAPI; task.GatewayAPI {
		in.versions = append(in.versions, embedded.GatewayAPI())
	}
	task.ServerSide = in.serverSide()
	if !slices.Contains([]string{"true", "false", "auto"}, task.ServerSide) {
		return task, fmt.Errorf("serverSide is %.40q; write true, false or auto", task.ServerSide)
	}
	task.Confined = in.confined()

	own, ownErr := in.values(ctx, "HelmChart", spec.tuning)
	configured, configErr := in.values(ctx, "HelmChartConfig", in.config)
	set, setErr := assignments(spec.Set)
	task.Values, task.Set = slices.Concat(own, configured), set
	return task, errors.Join(ownErr, configErr, setErr)
}

func (in *inputs) values(ctx context.Context, kind string, from tuning) ([]helmtask.Values, error) {
	documents := []helmtask.Values{
		{Origin: "the " + kind + "'s valuesContent", YAML: from.ValuesContent},
		{Origin: "the " + kind + "'s values", YAML: string(from.Values)},
	}
	for _, wanted := range from.ValuesSecrets {
		secret, err := in.core.Secrets(in.chart.Namespace).Get(ctx, wanted.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && wanted.IgnoreUpdates {
			secret = &corev1.Secret{}
		} else if err != nil {
			return nil, fmt.Errorf("valuesSecrets: %w", err)
		}
		if !wanted.IgnoreUpdates {
			in.versions = append(in.versions, secret.ResourceVersion)
		}
		for _, key := range wanted.Keys {
			content, found := secret.Data[key]
			if !found && !wanted.IgnoreUpdates {
				return nil, fmt.Errorf("valuesSecrets: the Secret %s has no key %q", wanted.Name, key)
			}
			if name := wanted.Name + "/" + key; len(bytes.TrimSpace(content)) > 0 {
				in.filled = append(in.filled, name)
			} else {
				in.vacant = append(in.vacant, name)
			}
			documents = append(documents, helmtask.Values{Origin: "key " + key + " of the Secret " + wanted.Name, YAML: string(content), Secret: true})
		}
	}
	return documents, nil
}

// checkSecrets stops an upgrade that would fall back on the chart's defaults because values have vanished.
func (in *inputs) checkSecrets() error {
	for _, name := range in.vacant {
		if secret, key, _ := strings.Cut(name, "/"); slices.Contains(in.chart.Status.SecretKeys, name) {
			return fmt.Errorf("valuesSecrets: the release has values from key %q of the Secret %s, which is now "+
				"missing or empty; put them back, write {} there, or take the key out of valuesSecrets", key, secret)
		}
	}
	return nil
}

// assignments follows k3s: text stays text, but for true, false and null.
func assignments(set map[string]any) ([]helmtask.Assignment, error) {
	var list []helmtask.Assignment
	for _, key := range slices.Sorted(maps.Keys(set)) {
		switch value := set[key].(type) {
		case string:
			typed := slices.Contains([]string{"true", "false", "null"}, strings.ToLower(value))
			list = append(list, helmtask.Assignment{Key: key, Value: value, Text: !typed})
		case json.Number, bool:
			list = append(list, helmtask.Assignment{Key: key, Value: fmt.Sprint(value)})
		default:
			return nil, fmt.Errorf("set %q is neither text nor a number; put lists and maps in values", key)
		}
	}
	return list, nil
}

// source reads credentials only when they are about to be used: changing them upgrades nothing.
func (in *inputs) source(ctx context.Context) (helmtask.Source, error) {
	spec, secrets := in.chart.Spec, in.core.Secrets(in.chart.Namespace)
	source := helmtask.Source{
		Content: spec.ChartContent, Chart: strings.TrimSpace(spec.Chart), Repo: strings.TrimSpace(spec.Repo), Version: strings.TrimSpace(spec.Version),
		CA: []byte(spec.RepoCA), Insecure: spec.InsecureSkipTLSVerify, PlainHTTP: spec.PlainHTTP, PassCredentials: spec.AuthPassCredentials,
	}
	if name := spec.RepoCAConfigMap.Name; name != "" {
		bundle, err := in.core.ConfigMaps(in.chart.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return source, fmt.Errorf("repoCAConfigMap: %w", err)
		}
		for _, certificates := range bundle.Data {
			source.CA = append(source.CA, "\n"+certificates...)
		}
	}
	if name := spec.AuthSecret.Name; name != "" {
		secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return source, fmt.Errorf("authSecret: %w", err)
		}
		source.User, source.Password = string(secret.Data[corev1.BasicAuthUsernameKey]), string(secret.Data[corev1.BasicAuthPasswordKey])
	}
	if name := spec.DockerRegistrySecret.Name; name != "" {
		secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return source, fmt.Errorf("dockerRegistrySecret: %w", err)
		}
		if source.DockerConfig = secret.Data[corev1.DockerConfigJsonKey]; source.DockerConfig == nil {
			return source, fmt.Errorf("dockerRegistrySecret: the Secret %s has no key %s", name, corev1.DockerConfigJsonKey)
		}
	}
	return source, nil
}

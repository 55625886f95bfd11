package helm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"skerry/pkg/helmtask"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"helm.sh/helm/v4/pkg/postrenderer"
	release "helm.sh/helm/v4/pkg/release/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// confinedClients hides all but one namespace from a template's lookup, which values can often call through tpl.
type confinedClients struct {
	action.RESTClientGetter
	namespace string
}

func (c confinedClients) ToRESTConfig() (*rest.Config, error) {
	config, err := c.RESTClientGetter.ToRESTConfig()
	if err == nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return oneNamespace{next, c.namespace} })
	}
	return config, err
}

type oneNamespace struct {
	next      http.RoundTripper
	namespace string
}

var requests = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (n oneNamespace) RoundTrip(r *http.Request) (*http.Response, error) {
	if info, err := requests.NewRequestInfo(r); err == nil && (!info.IsResourceRequest || info.Namespace == n.namespace) {
		return n.next.RoundTrip(r)
	}
	return &http.Response{StatusCode: http.StatusNotFound, Header: http.Header{}, Body: http.NoBody, Request: r}, nil
}

// confinement refuses a release in which the Secrets' values add, change or remove an object that an editor of
// their namespace could not write. It finds that out by rendering the chart without them too.
type confinement struct {
	operation
	ctx  context.Context
	last *release.Release
}

func (o operation) confinement(ctx context.Context, last *release.Release) postrenderer.PostRenderer {
	if !o.Confined {
		return nil
	}
	return confinement{o, ctx, last}
}

func (c confinement) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) {
	editable, err := c.editorsRights(c.ctx, c.Owner)
	if err != nil {
		return nil, err
	}
	with, err := c.beyond(editable, bytes.NewReader(rendered.Bytes()))
	if err != nil {
		return nil, err
	}
	// A chart that cannot do without the values vouches for nothing.
	plain, renderErr := c.renderWithoutSecrets()
	without, err := c.beyond(editable, strings.NewReader(plain))
	if err != nil {
		return nil, err
	}
	for _, name := range sets.List(sets.KeySet(with).Union(sets.KeySet(without))) {
		if reflect.DeepEqual(with[name], without[name]) {
			continue
		}
		why := "is not the same without the values of valuesSecrets"
		if renderErr != nil {
			why = "comes from a chart that does not render without the values of valuesSecrets"
		}
		return nil, fmt.Errorf("%s %s, which have only the rights of the role edit in %s; move those values into the HelmChart, "+
			"or annotate it with %s=true if all who may edit the Secrets may be cluster-admin", name, why, c.Owner, helmtask.TrustAnnotation)
	}
	return rendered, nil
}

// editorsRights returns the test for the objects that the role edit may write in a namespace.
func (o operation) editorsRights(ctx context.Context, namespace string) (func(*resource.Info) bool, error) {
	client, err := kubernetes.NewForConfig(o.Access.REST())
	if err != nil {
		return nil, err
	}
	role, err := client.RbacV1().ClusterRoles().Get(ctx, "edit", metav1.GetOptions{})
	return func(object *resource.Info) bool {
		kind := object.Mapping.Resource
		covered, _ := validation.Covers(role.Rules, []rbacv1.PolicyRule{{
			Verbs: []string{"create", "patch", "delete"}, APIGroups: []string{kind.Group}, Resources: []string{kind.Resource},
		}})
		return covered && object.Namespaced() && object.Namespace == namespace
	}, err
}

// beyond returns the objects of a manifest that are not editable, by name. A manifest may repeat one.
func (o operation) beyond(editable func(*resource.Info) bool, manifest io.Reader) (map[string][]map[string]any, error) {
	objects, err := o.config.KubeClient.Build(manifest, false)
	found := map[string][]map[string]any{}
	for _, info := range slices.DeleteFunc(objects, editable) {
		object, ok := info.Object.(*unstructured.Unstructured)
		if !ok {
			return nil, fmt.Errorf("cannot read %s", info.ObjectName())
		}
		annotations := object.GetAnnotations()
		if delete(annotations, "postrenderer.helm.sh/postrender-filename"); len(annotations) == 0 {
			annotations = nil
		}
		object.SetAnnotations(annotations)
		name := object.GetKind() + " " + strings.TrimPrefix(info.Namespace+"/"+info.Name, "/")
		found[name] = append(found[name], object.Object)
	}
	return found, err
}

func (c confinement) renderWithoutSecrets() (string, error) {
	task := c.Task
	task.Values = slices.DeleteFunc(slices.Clone(task.Values), func(v helmtask.Values) bool { return v.Secret })
	values, valuesErr := mergedValues(task)
	chart, loadErr := load(c.archive)
	config, configErr := c.config.RESTClientGetter.ToRESTConfig()
	if err := errors.Join(valuesErr, loadErr, configErr); err != nil {
		return "", err
	}
	if err := chartutil.ProcessDependencies(chart, values); err != nil {
		return "", err
	}
	options := common.ReleaseOptions{Name: c.Name, Namespace: c.Namespace, Revision: 1, IsInstall: true}
	if c.last != nil {
		options.Revision, options.IsInstall, options.IsUpgrade = c.last.Version+1, false, true
	}
	input, err := util.ToRenderValuesWithSchemaValidation(chart, values, options, c.config.Capabilities, true)
	if err != nil {
		return "", err
	}
	// In lint mode, required and fail let a missing password pass.
	renderer := engine.New(config)
	files, err := renderer.RenderWithContext(c.ctx, chart, input)
	if err != nil {
		renderer.LintMode = true
		files, err = renderer.RenderWithContext(c.ctx, chart, input)
	}
	var manifest strings.Builder
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !strings.HasSuffix(name, "NOTES.txt") {
			manifest.WriteString("\n---\n" + files[name])
		}
	}
	return manifest.String(), err
}

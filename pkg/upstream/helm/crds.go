package helm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"skerry/pkg/upstream/helm/embedded"

	"github.com/klauspost/compress/zstd"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"skerry/pkg/lifecycle"
)

const (
	gatewayManager = "skerry-gateway-api"
	bundleVersion  = "gateway.networking.k8s.io/bundle-version"
	establishLimit = time.Minute
)

var definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// renewDefinitions applies a built-in chart's CRDs in place of Helm, whose install would replace the user's own, and
// whose upgrade applies none.
func (o operation) renewDefinitions(ctx context.Context, loaded *chartv2.Chart) error {
	if !o.AsOnK3s {
		return nil
	}
	client, err := dynamic.NewForConfig(o.Access.REST())
	if err != nil {
		return err
	}
	api := client.Resource(definitions)
	if o.GatewayAPI {
		if err := installGatewayAPI(ctx, api); err != nil {
			return fmt.Errorf("install the Gateway API's CRDs, which `disable: gateway-api-crd` leaves out: %w", err)
		}
	}
	var own []*unstructured.Unstructured
	for _, file := range loaded.CRDObjects() {
		wanted, err := readDefinitions(bytes.NewReader(file.File.Data))
		if err != nil {
			return fmt.Errorf("%s: %w", file.Filename, err)
		}
		for _, definition := range wanted {
			if strings.Contains(definition.GetName(), ".gateway.networking.") { // Older charts have a release of their own.
				continue
			}
			if theirs, err := isOthers(ctx, api, definition, "helm"); err != nil {
				return err
			} else if !theirs {
				own = append(own, definition)
			}
		}
	}
	return applyDefinitions(ctx, api, own, "helm")
}

// installGatewayAPI leaves all of them alone if any is the user's, since they must be of one release.
func installGatewayAPI(ctx context.Context, api dynamic.ResourceInterface) error {
	packed, err := embedded.Files.ReadFile(embedded.GatewayAPI())
	if err != nil {
		return errors.New("this binary lacks them: build it with scripts/build")
	}
	text, err := zstd.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	defer text.Close()
	wanted, err := readDefinitions(text)
	if err != nil {
		return err
	}
	for _, definition := range wanted {
		if theirs, err := isOthers(ctx, api, definition, gatewayManager); theirs || err != nil {
			return err
		}
	}
	return applyDefinitions(ctx, api, wanted, gatewayManager)
}

// gatewayKinds returns the resources of the Gateway API's v1 without which a release of Traefik serves no route.
func gatewayKinds(r *release.Release) []string {
	if tableAt(r.Config, "providers", "kubernetesGateway")["enabled"] != true {
		return nil
	}
	kinds := []string{"gatewayclasses", "gateways", "httproutes"}
	tag, _ := tableAt(r.Config, "image")["tag"].(string)
	version, err := utilversion.ParseGeneric(cmp.Or(tag, r.Chart.Metadata.AppVersion))
	for _, later := range []struct {
		minor uint
		kind  string
	}{{2, "grpcroutes"}, {6, "backendtlspolicies"}, {7, "tlsroutes"}} {
		if err == nil && version.AtLeast(utilversion.MajorMinor(3, later.minor)) {
			kinds = append(kinds, later.kind)
		}
	}
	return kinds
}

func readDefinitions(text io.Reader) (found []*unstructured.Unstructured, err error) {
	for decoder := utilyaml.NewYAMLToJSONDecoder(text); ; {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		if object.GetKind() == "CustomResourceDefinition" {
			delete(object.Object, "status")
			found = append(found, object)
		}
	}
}

// isOthers reports whether a CRD has been written by another than manager, belongs to a release, or is of a later bundle.
func isOthers(ctx context.Context, api dynamic.ResourceInterface, wanted *unstructured.Unstructured, manager string) (bool, error) {
	live, err := api.Get(ctx, wanted.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var writers []string
	for _, entry := range live.GetManagedFields() {
		if strings.Contains(entry.FieldsV1.GetRawString(), `"f:versions"`) {
			writers = append(writers, entry.Manager)
		}
	}
	// kubectl's apply owns only the fields that it has changed.
	_, applied := live.GetAnnotations()["kubectl.kubernetes.io/last-applied-configuration"]
	has, hasErr := utilversion.ParseSemantic(live.GetAnnotations()[bundleVersion])
	brings, bringsErr := utilversion.ParseSemantic(wanted.GetAnnotations()[bundleVersion])
	return !slices.Equal(slices.Compact(writers), []string{manager}) || applied || live.GetAnnotations()["meta.helm.sh/release-name"] != "" ||
		hasErr == nil && bringsErr == nil && brings.LessThan(has), nil
}

// applyDefinitions returns once the API serves their kinds.
func applyDefinitions(ctx context.Context, api dynamic.ResourceInterface, all []*unstructured.Unstructured, manager string) error {
	for _, definition := range all {
		if _, err := api.Apply(ctx, definition.GetName(), definition, metav1.ApplyOptions{FieldManager: manager, Force: true}); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, establishLimit)
	defer cancel()
	for _, definition := range all {
		if lifecycle.Poll(ctx, 200*time.Millisecond, func() bool {
			live, err := api.Get(ctx, definition.GetName(), metav1.GetOptions{})
			return err == nil && isEstablished(live)
		}) != nil {
			return fmt.Errorf("the API does not come to serve %s; `kubectl describe crd` says why", definition.GetName())
		}
	}
	return nil
}

func isEstablished(definition *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(definition.Object, "status", "conditions") // A new one has none.
	return slices.ContainsFunc(conditions, func(item any) bool {
		condition, _ := item.(map[string]any)
		return condition["type"] == "Established" && condition["status"] == "True"
	})
}

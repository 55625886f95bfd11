package controlplane

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	restclient "k8s.io/client-go/rest"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	generated "k8s.io/kubernetes/pkg/generated/openapi"
	"k8s.io/kubernetes/pkg/printers"
	builtin "k8s.io/kubernetes/pkg/printers/internalversion"
	printerstorage "k8s.io/kubernetes/pkg/printers/storage"
	configmaps "k8s.io/kubernetes/pkg/registry/core/configmap/storage"
	secrets "k8s.io/kubernetes/pkg/registry/core/secret/storage"
)

func TestUpstreamsGroupsAreFoundAndSlimmed(t *testing.T) {
	config := genericapiserver.NewConfig(legacyscheme.Codecs)
	config.ExternalAddress, config.LoopbackClientConfig = "192.0.2.1:443", &restclient.Config{}
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = genericapiserver.DefaultOpenAPIV3Config(generated.GetOpenAPIDefinitions, openapi.NewDefinitionNamer(legacyscheme.Scheme))
	server, err := config.Complete(nil).New("test", genericapiserver.NewEmptyDelegate())
	if err != nil {
		t.Fatal(err)
	}
	group := genericapiserver.NewDefaultAPIGroupInfo(corev1.GroupName, legacyscheme.Scheme, legacyscheme.ParameterCodec, legacyscheme.Codecs)
	if err := server.InstallLegacyAPIGroup("/api", &group); err != nil {
		t.Fatal(err)
	}
	server.RegisterDestroyFunc(func() {})
	if found := installedGroups(server); len(found) != 1 || found[0] != &group || group.StaticOpenAPISpec == nil {
		t.Fatalf("found the groups %v, want one with schemas at %p", found, &group)
	}

	newStore := func() *registry.Store {
		return &registry.Store{TableConvertor: printerstorage.TableConvertor{TableGenerator: printers.NewTableGenerator().With(builtin.AddHandlers)}}
	}
	one, other := &configmaps.REST{Store: newStore()}, &secrets.REST{Store: newStore()}
	group.VersionedResourcesStorageMap["v1"] = map[string]rest.Storage{"configmaps": one, "secrets": other, "storeless": &secrets.REST{}}
	slimGroups(installedGroups(server))
	if group.StaticOpenAPISpec != nil || handlersOf(printersOf(one)) != handlersOf(printersOf(other)) {
		t.Error("the group has kept its schemas, or each kind its printers")
	}
	if table, err := other.ConvertToTable(t.Context(), &core.Secret{}, nil); err != nil || table.ColumnDefinitions[1].Name != "Type" {
		t.Errorf("a Secret is printed as %+v: %v", table, err)
	}
}

func handlersOf(generator *printers.HumanReadableGenerator) uintptr {
	return private(reflect.ValueOf(generator), "handlerMap").Pointer()
}

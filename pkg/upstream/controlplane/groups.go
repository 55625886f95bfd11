package controlplane

import (
	"reflect"
	"runtime"
	"unsafe"

	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/kubernetes/pkg/printers"
	printerstorage "k8s.io/kubernetes/pkg/printers/storage"
)

const destroyGroup = "k8s.io/apiserver/pkg/server.(*APIGroupInfo).destroyStorage-fm"

// installedGroups returns the server's API groups. It keeps each only as the receiver of a method to call at its end.
func installedGroups(server *genericapiserver.GenericAPIServer) (groups []*genericapiserver.APIGroupInfo) {
	type methodValue struct {
		_        uintptr
		receiver *genericapiserver.APIGroupInfo
	}
	for _, destroy := range private(reflect.ValueOf(server), "destroyFns").Interface().([]func()) {
		if runtime.FuncForPC(reflect.ValueOf(destroy).Pointer()).Name() == destroyGroup {
			groups = append(groups, (*(**methodValue)(unsafe.Pointer(&destroy))).receiver)
		}
	}
	return groups
}

// slimGroups drops the schemas that served only to install the groups, and has all kinds share one table of printers.
// Each has its own, with the printers of every kind. Together those take 6 MiB.
func slimGroups(groups []*genericapiserver.APIGroupInfo) {
	var shared *printers.HumanReadableGenerator
	for _, group := range groups {
		group.StaticOpenAPISpec = nil
		for _, resources := range group.VersionedResourcesStorageMap {
			for _, storage := range resources {
				if own := printersOf(storage); shared == nil {
					shared = own
				} else if own != nil {
					*own = *shared
				}
			}
		}
	}
}

// printersOf returns nil for a resource that does not have the printers of the built-in kinds.
func printersOf(storage rest.Storage) *printers.HumanReadableGenerator {
	resource := reflect.Indirect(reflect.ValueOf(storage))
	if resource.Kind() != reflect.Struct || !resource.FieldByName("Store").IsValid() {
		return nil
	}
	store, _ := resource.FieldByName("Store").Interface().(*registry.Store)
	if store == nil {
		return nil
	}
	tables, _ := store.TableConvertor.(printerstorage.TableConvertor)
	generator, _ := tables.TableGenerator.(*printers.HumanReadableGenerator)
	return generator
}

package localpath

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"skerry/pkg/nodemeta"
)

func sized(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func ourClaim() *corev1.PersistentVolumeClaim {
	claim := newClaim("a")
	claim.Annotations[volumehelpers.AnnStorageProvisioner] = Provisioner
	claim.Spec.Resources.Requests, claim.Status.Capacity = sized("1Gi"), sized("1Gi")
	return claim
}

func TestWhatAVolumeDoesNotGetIsNoted(t *testing.T) {
	type claim = corev1.PersistentVolumeClaim
	type class = storagev1.StorageClass
	for want, change := range map[string]func(*claim, *class){
		"[][]": func(c *claim, s *class) {
			c.Annotations["volumeType"], c.Labels = "local", map[string]string{"skerry.io/prune": "true"}
			s.Annotations, s.MountOptions = map[string]string{"defaultVolumeType": "local"}, []string{"noatime,rw"}
		},
		"annotation volumeType": func(c *claim, _ *class) { c.Annotations["volumeType"] = "hostPath" },
		"among the labels":      func(c *claim, _ *class) { c.Annotations["skerry.io/prune"] = "true" },
		"without a resize":      func(c *claim, _ *class) { c.Spec.Resources.Requests = sized("2Gi") },
		"limits is ignored":     func(c *claim, _ *class) { c.Spec.Resources.Limits = sized("2Gi") },
		"StorageClass fast, annotation defaultVolumeType": func(_ *claim, s *class) {
			s.Annotations = map[string]string{"defaultVolumeType": "hostPath"}
		},
		"mountOptions uid,noexec is": func(_ *claim, s *class) { s.MountOptions = []string{"rw,uid=1000", "noexec"} },
	} {
		asked, from := ourClaim(), &class{ObjectMeta: metav1.ObjectMeta{Name: "fast"}}
		change(asked, from)
		if got := fmt.Sprint(claimNotes(asked)) + fmt.Sprint(classNotes(from)); !strings.Contains(got, want) {
			t.Errorf("%q is not in %s", want, got)
		}
	}
}

func TestANoteIsOneEventAndOnlyOnOurClaims(t *testing.T) {
	events, ours, other := record.NewFakeRecorder(10), ourClaim(), newClaim("b")
	ours.Annotations["volumeType"], other.Annotations["volumeType"] = "hostPath", "hostPath"
	var told map[notice]bool
	for range 3 {
		told = Controller{Events: events}.tellOfClaims([]*corev1.PersistentVolumeClaim{ours, other}, told)
	}
	if len(events.Events) != 1 {
		t.Errorf("there are %d Events", len(events.Events))
	}
}

// A field that a later Kubernetes adds fails this until somebody has decided what it means here.
func TestEveryFieldOfAClaimAndAClassCountsOrIsNoted(t *testing.T) {
	// Kubernetes acts on these: in binding, in scheduling, and in admitting a resize.
	upstreams := []string{
		"TypeMeta", "ObjectMeta", "VolumeName", "StorageClassName",
		"Provisioner", "VolumeBindingMode", "AllowedTopologies", "AllowVolumeExpansion",
	}
	values := map[string]any{
		"AccessModes": []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}, "Selector": &metav1.LabelSelector{},
		"Resources":  corev1.VolumeResourceRequirements{Requests: sized("1Mi")},
		"VolumeMode": new(corev1.PersistentVolumeBlock),
		"DataSource": &corev1.TypedLocalObjectReference{}, "DataSourceRef": &corev1.TypedObjectReference{},
		"VolumeAttributesClassName": new("gold"), "Parameters": map[string]string{"nodePath": "/a"},
		"ReclaimPolicy": new(corev1.PersistentVolumeReclaimRetain), "MountOptions": []string{"noatime"},
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		string(nodemeta.VolumeRoot): "/v", string(nodemeta.VolumeRoots): `["/v", "/a"]`,
	}}}
	outcome := func(name string) string {
		claim, class := ourClaim(), &storagev1.StorageClass{ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete)}
		for _, object := range []any{&claim.Spec, class} {
			if field := reflect.ValueOf(object).Elem().FieldByName(name); field.IsValid() && values[name] != nil {
				field.Set(reflect.ValueOf(values[name]))
			}
		}
		volume, err := volumeFor(claim, class, node)
		must(t, err)
		return fmt.Sprint(checkSupported(claim, class), volume, claimNotes(claim), classNotes(class))
	}
	for _, kind := range []reflect.Type{
		reflect.TypeFor[corev1.PersistentVolumeClaimSpec](), reflect.TypeFor[storagev1.StorageClass](),
	} {
		for field := range kind.Fields() {
			if !slices.Contains(upstreams, field.Name) && outcome(field.Name) == outcome("") {
				t.Errorf("%s.%s changes nothing, and gets no note", kind.Name(), field.Name)
			}
		}
	}
}

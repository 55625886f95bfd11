package manifests

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	emptyList = "{apiVersion: v1, kind: List, items: []}"
	allowed   = `labels: {skerry.io/prune: "true"}`
)

func TestAnEditPrunesWhatItTakesOut(t *testing.T) {
	pinned := doc("ConfigMap", "pinned", `labels: {objectset.rio.cattle.io/prune: "false"}`)
	r := newRig(t, "shop.yaml", pinned+notes("a", "b", "c"))
	r.save("shop.yaml", notes("a", "c"))
	r.mustHaveDeleted("b")
	r.save("shop.yaml", emptyList)
	r.mustHaveDeleted("a", "b", "c")
	r.mustReport()
}

func TestAFileThatIsNotUnderstoodPrunesNothing(t *testing.T) {
	whole := notes("a", "b", "c")
	for name, c := range map[string]struct{ content, problem string }{
		"forgotten separator": {strings.ReplaceAll(whole, "---\n", ""), "is already in line"},
		"CR":                  {strings.ReplaceAll(whole, "\n", "\r"), "CR alone"},
		"NULs":                {notes("a") + strings.Repeat("\x00", 99), "NUL byte"},
		"empty":               {"", "it is empty"},
		"only a comment":      {"# the shop\n---\n", "only comments"},
		"cut in a value":      {strings.TrimSuffix(notes("a", "b"), "ne\n"), "cut short"},
		"cut in a name":       {notes("a") + strings.TrimSuffix(doc("ConfigMap", "b"), "b\n"), "an object needs"},
		"cut after a line":    {notes("a") + doc("ConfigMap", "b"), "cut short"},
		"refused by the API":  {notes("a", "Refused"), "line 9: ConfigMap Refused"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "shop.yaml", whole)
			r.save("shop.yaml", c.content)
			r.mustReport("shop.yaml: .*" + c.problem)
			r.mustHaveValue("b", "one")
			r.restart()
			r.save("shop.yaml", whole)
			r.mustHaveDeleted()
			r.mustReport()
		})
	}
}

func TestSavingAgainInUTF16PrunesNothing(t *testing.T) {
	r := newRig(t, "shop.yaml", notes("a", "b"))
	r.save("shop.yaml", inUTF16(binary.LittleEndian, notes("a")+note("b", "two")))
	r.mustHaveValue("b", "two")
	r.mustHaveDeleted()
	r.mustReport()
}

func TestASlowSavePrunesNothing(t *testing.T) {
	r := newRig(t, "shop.yaml", notes("a", "b"))
	writer, err := os.Create(r.path("shop.yaml"))
	r.must(err)
	for _, part := range []string{"", notes("a"), note("b", "two")} {
		_, err := writer.WriteString(part)
		r.must(err)
		r.run(time.Minute)
	}
	r.must(writer.Close())
	r.wait()
	r.mustHaveValue("b", "two")
	r.mustHaveDeleted()
	r.mustReport()
}

func TestAnEditorMayRenameAFileWhileItSaves(t *testing.T) {
	r := newRig(t, "one.yaml", notes("shared", "a"), "two.yaml", notes("b", "shared"))
	r.write("two.yaml", notes("b"))
	r.run(pruneDelay - 2*pollInterval)
	r.must(os.Rename(r.path("one.yaml"), r.path("one.yaml~")))
	r.run(replaceTime - 2*pollInterval)
	r.save("one.yaml", notes("shared"))
	r.mustHaveDeleted("a")
}

func TestAFileThatCannotBeReachedPrunesNothing(t *testing.T) {
	for name, lose := range map[string]func(*rig) error{
		"dangling link": func(r *rig) error {
			r.must(os.Remove(r.path("disk/one.yaml")))
			return os.Symlink("nowhere", r.path("disk/one.yaml"))
		},
		"missing directory": func(r *rig) error { return os.Rename(r.path("disk"), r.path(".away")) },
		"bare mount point": func(r *rig) error {
			r.must(os.Rename(r.path("disk"), r.path(".away")))
			return os.Mkdir(r.path("disk"), 0o700)
		},
		"dangling link to a directory": func(r *rig) error {
			r.must(os.Rename(r.path("disk"), r.path(".away")))
			return os.Symlink("nowhere", r.path("disk"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "disk/one.yaml", notes("a", "shared"), "two.yaml", notes("b", "shared"))
			r.must(lose(r))
			r.wait()
			r.save("two.yaml", notes("b"))
			r.restart("two")
			r.mustHaveValue("a", "one")
			r.mustHaveValue("shared", "one")
			r.mustReport("one.yaml|no such file")
		})
	}
}

func TestNothingThatAnotherFileDeclaresIsPruned(t *testing.T) {
	for name, other := range map[string][]string{
		"applied": {"one.yaml", notes("shared")},
		"broken":  {"one.yaml", notes("shared") + "x: y: z"},
		"refused": {"one.yaml", notes("Refused", "shared")},
		"skipped": {"one.yaml", notes("shared"), "one.yaml.skip", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.save(other...)
			r.save("two.yaml", notes("a", "shared", "b"))
			r.save("two.yaml", notes("b"))
			r.mustHaveDeleted("a")
			r.restart("two")
			r.mustHaveDeleted("a", "b")
		})
	}
}

func TestAnObjectMovesBetweenFiles(t *testing.T) {
	r := newRig(t, "one.yaml", notes("moved", "a"), "two.yaml", notes("b"))
	r.write("one.yaml", notes("a"))
	r.run(pruneDelay / 2)
	r.save("two.yaml", notes("moved", "b"))
	r.mustHaveDeleted()
	r.mustReport()
	r.save("two.yaml", notes("b"))
	r.mustHaveDeleted("moved")
}

func TestAFileThatWasRenamedOrDeletedDeclaresNothing(t *testing.T) {
	r := newRig(t, "old.yaml", notes("a", "b"), "gone.yaml", notes("c", "d"))
	r.must(os.Rename(r.path("old.yaml"), r.path("new.yaml")))
	r.restart()
	r.must(os.Remove(r.path("gone.yaml")))
	r.save("new.yaml", notes("a", "b", "c"))
	r.mustHaveDeleted()
	r.save("new.yaml", notes("b"))
	r.mustHaveDeleted("a", "c")
	r.mustReport()
}

func TestDataIsPrunedOnlyIfLabelled(t *testing.T) {
	for kind, command := range map[string]string{
		"PersistentVolumeClaim":    "-n default persistentvolumeclaim/data",
		"PersistentVolume":         "persistentvolume/data",
		"Namespace":                "namespace/data",
		"CustomResourceDefinition": "customresourcedefinition.apiextensions.k8s.io/data",
	} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, "shop.yaml", doc(kind, "data.test")+doc(kind, "scratch.test", allowed)+notes("a"))
			r.save("shop.yaml", notes("a"))
			r.mustHaveDeleted("scratch.test")
			r.mustReport("manifest-kept: .*`skerry kubectl delete " + command + ".test`")
			r.restart("shop")
			r.mustHaveDeleted("a", "scratch.test")
			r.mustReport("is disabled, and skerry kept these: " + kind)
		})
	}
}

func TestNothingIsDeletedThatWouldTakeDataWithIt(t *testing.T) {
	owner := doc("Secret", "owner") + "type: one\n"
	r := newRig(t, "shop.yaml", owner+doc("Namespace", "full", allowed)+doc("Namespace", "used", allowed),
		"other.yaml", doc("PersistentVolumeClaim", "inside", "namespace: full")+doc("ConfigMap", "a", "namespace: used")+
			doc("ConfigMap", "between")+doc("PersistentVolumeClaim", "owned"))
	own := func(key string, owner *unstructured.Unstructured) *unstructured.Unstructured {
		r.cluster.objects[key].SetOwnerReferences([]metav1.OwnerReference{
			{APIVersion: "v1", Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()},
		})
		return r.cluster.objects[key]
	}
	between := own("configmaps/default/between", r.cluster.objects["secrets/default/owner"])
	own("persistentvolumeclaims/default/owned", between)
	r.save("shop.yaml", strings.Replace(owner, "one", "two", 1))
	r.mustReport("only in a new object, and the old one is kept because PersistentVolumeClaim default/owned")
	r.save("shop.yaml", emptyList)
	r.mustReport(`Secret default/owner \(PersistentVolumeClaim default/owned would`, "Namespace full", "Namespace used")
	r.mustHaveDeleted()
}

func TestAChangeThatNeedsANewObjectReplacesIt(t *testing.T) {
	r := newRig(t, "shop.yaml", doc("Secret", "login")+"type: one\n")
	r.save("shop.yaml", doc("Secret", "login")+"type: two\n")
	r.mustHaveDeleted("login")
	if o := r.cluster.objects["secrets/default/login"]; o == nil || o.Object["type"] != "two" {
		t.Errorf("the Secret is %v", o)
	}
}

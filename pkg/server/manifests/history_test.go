package manifests

import (
	"os"
	"strings"
	"testing"
)

func TestAStaleLeaderNeitherPrunesNorRollsBack(t *testing.T) {
	for _, late := range []bool{false, true} {
		r := newRig(t, "shop.yaml", notes("a"))
		stale := r.copyOut()
		r.save("shop.yaml", note("a", "two")+notes("added"))
		if late {
			r.must(os.Chtimes(stale.path("shop.yaml"), r.now, r.now))
		}
		r.failOver(stale)
		r.mustHaveValue("a", "two")
		r.mustReport("manifest-stale: .*`touch .*/shop.yaml`")

		r.must(os.Chtimes(r.path("shop.yaml"), r.now, r.now))
		r.wait()
		r.mustHaveValue("a", "one")
		r.mustReport("manifest-kept: .*added")
		r.save("shop.yaml", note("a", "three"))
		r.mustHaveDeleted()
	}
}

func TestAStaleFileDoesNotRollBackWhatHasMoved(t *testing.T) {
	r := newRig(t, "old.yaml", notes("a"), "other.yaml", notes("b"))
	stale := r.copyOut()
	r.must(os.Remove(r.path("old.yaml")))
	r.write("other.yaml", notes("b")+note("a", "two"))
	r.restart()
	r.failOver(stale)
	r.mustHaveValue("a", "two")
	r.mustReport("old.yaml: .*a later version of ConfigMap a, from other.yaml")
}

func TestAStaleLeaderDoesNotBringBackADeletedFile(t *testing.T) {
	r := newRig(t, "shop.yaml", notes("a"))
	stale := r.copyOut()
	r.must(os.Remove(r.path("shop.yaml")))
	r.wait()
	r.failOver(stale)
	r.mustReport("manifest-stale: .*deleted or renamed")
}

// A restore looks the same: the cluster has an earlier version than the directory.
func TestALeaderWithALaterCopyAppliesItAndPrunesNothing(t *testing.T) {
	r := newRig(t, "shop.yaml", notes("a", "b"))
	r.Directory = r.copyOut()
	r.write("shop.yaml", note("a", "two"))
	r.failOver(r.Directory)
	r.mustHaveValue("a", "two")
	r.mustHaveDeleted()
	r.mustReport("manifest-kept: .*ConfigMap default/b .this server did not see it taken out")
}

func TestAFileMayGoBackWhileTheServerIsStopped(t *testing.T) {
	r := newRig(t, "shop.yaml", notes("a"))
	r.save("shop.yaml", note("a", "two"))
	r.write("shop.yaml", notes("a"))
	r.restart()
	r.mustHaveValue("a", "one")
	r.mustReport()
}

func TestAFileThatWasCutWhileTheServerWasStoppedIsNotApplied(t *testing.T) {
	for _, content := range []string{"", strings.TrimSuffix(notes("a"), "ne\n")} {
		r := newRig(t, "shop.yaml", notes("a", "b"))
		r.write("shop.yaml", content)
		r.restart()
		r.mustReport("it is empty|cut short")
		r.mustHaveValue("a", "one")
		r.mustHaveDeleted()
	}
}

func TestRecordsWithoutAHistoryAreHonoured(t *testing.T) {
	r := newRig(t, "shop.yaml", notes("a", "b"), "gone.yaml", notes("c"))
	// The first release wrote the same records and marks, and no Secrets.
	for key := range r.cluster.objects {
		if strings.HasPrefix(key, "secrets/") {
			delete(r.cluster.objects, key)
		}
	}
	r.must(os.Remove(r.path("gone.yaml")))
	r.restart("gone")
	r.save("shop.yaml", notes("b"))
	r.mustHaveDeleted("a", "c")
	r.mustReport()
}

func TestABackupCopyUndoesNoEdit(t *testing.T) {
	for _, backup := range []string{"a_old.yaml", "shop_old.yaml", "z/shop.yaml"} {
		r := newRig(t, "shop.yaml", notes("a", "b"))
		r.write(backup, notes("a", "b"))
		r.save("shop.yaml", note("a", "two")+notes("b"))
		for range 2 {
			r.mustHaveValue("a", "two")
			r.mustReport("manifest-clash: .*" + backup + ": its ConfigMap a is not applied, because shop.yaml")
			r.restart()
		}

		r.save(backup, note("a", "three"))
		r.mustHaveValue("a", "three")
		r.must(os.Remove(r.path(backup)))
		r.wait()
		r.mustHaveValue("a", "two")
		r.mustReport()
		r.mustHaveDeleted()
	}
}

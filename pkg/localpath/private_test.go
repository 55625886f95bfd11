package localpath

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAVolumeIsClosedWithoutClosingTheUsersOwnFiles(t *testing.T) {
	const name = "pvc-1234_shop_data"
	for other, want := range map[string]string{"lost+found": name, "photos": privateName + "/" + name} {
		root := t.TempDir()
		for _, err := range []error{
			os.Chmod(root, 0o755), os.Mkdir(filepath.Join(root, other), 0o755),
			os.Mkdir(filepath.Join(root, name), 0o777), os.WriteFile(filepath.Join(root, name, "rows"), nil, 0o666),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		path, err := enclose(filepath.Join(root, name))
		if err != nil || path != filepath.Join(root, want) || !exists(filepath.Join(path, "rows")) || !isPrivate(filepath.Dir(path)) {
			t.Errorf("beside %s it is at %s: %v", other, path, err)
		}
		if isPrivate(root) != (want == name) || privateRoot(root) != filepath.Dir(path) {
			t.Errorf("beside %s the directory is private: %v, and new volumes go to %s", other, isPrivate(root), privateRoot(root))
		}
		if !newStorage(root, "/nowhere").holds("pvc-1234", path) {
			t.Errorf("%s is not taken for the volume's own", path)
		}
	}
}

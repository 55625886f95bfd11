package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
)

// Image is on every node that the lab starts. It holds busybox and the probe, and runs `probe serve`.
const Image = "lab.test/probe:1"

// ImageArchive is the lab's image under another name, as `docker save` would write it.
func ImageArchive(t T, name string) string {
	t.Helper()
	layer, err := imageLayer()
	must(t, err)
	config, err := json.Marshal(map[string]any{
		"architecture": runtime.GOARCH,
		"os":           "linux",
		"config":       map[string]any{"Env": []string{"PATH=/bin"}, "Cmd": []string{"probe", "serve"}},
		"rootfs":       map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	must(t, err)
	manifest, err := json.Marshal([]map[string]any{{"Config": "config.json", "RepoTags": []string{name}, "Layers": []string{"layer.tar"}}})
	must(t, err)
	archive, err := pack([]entry{file("manifest.json", manifest), file("config.json", config), file("layer.tar", layer)})
	must(t, err)
	return string(archive)
}

var imageLayer = sync.OnceValues(func() ([]byte, error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, fmt.Errorf("the test image needs busybox-static, which `scripts/deps lab` installs: %w", err)
	}
	applets, listErr := exec.Command(path, "--list").Output()
	busybox, busyboxErr := os.ReadFile(path)
	probe, probeErr := os.ReadFile(programPath("probe"))
	if err := errors.Join(listErr, busyboxErr, probeErr); err != nil {
		return nil, err
	}
	entries := []entry{
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}},
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}},
		file("bin/busybox", busybox),
		file("bin/probe", probe),
	}
	for _, applet := range strings.Fields(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}})
		}
	}
	return pack(entries)
})

type entry struct {
	tar.Header
	content []byte
}

func file(name string, content []byte) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(content))}, content}
}

func pack(entries []entry) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		if err := w.WriteHeader(&e.Header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

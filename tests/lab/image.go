package lab

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
	return archiveOf(t, name, layer, map[string]any{"Cmd": []string{"probe", "serve"}})
}

// StopSignalImage is the archive of the lab's image with a STOPSIGNAL, and no command.
func StopSignalImage(t T, name, signal string) string {
	t.Helper()
	layer, err := imageLayer()
	must(t, err)
	return archiveOf(t, name, layer, map[string]any{"StopSignal": signal})
}

// ProgramImage is the archive of an image that holds one static program of the real machine's, in /bin.
func ProgramImage(t T, name, program string) string {
	t.Helper()
	content, err := os.ReadFile(program)
	must(t, err)
	entries := []Entry{File("bin/"+filepath.Base(program), content)}
	parsed, err := elf.NewFile(bytes.NewReader(content))
	must(t, err)
	// A position-independent program names a loader, though it needs no library.
	if section := parsed.Section(".interp"); section != nil {
		text, err := section.Data()
		must(t, err)
		path := strings.TrimRight(string(text), "\x00")
		loader, err := os.ReadFile(path)
		must(t, err)
		entries = append(entries, File(path[1:], loader))
	}
	layer, err := pack(entries)
	must(t, err)
	return archiveOf(t, name, layer, map[string]any{"Entrypoint": []string{filepath.Base(program)}})
}

// archiveOf adds a PATH to the fields of the image's configuration.
func archiveOf(t T, name string, layer []byte, fields map[string]any) string {
	t.Helper()
	fields["Env"] = []string{"PATH=/bin"}
	config, err := json.Marshal(map[string]any{
		"architecture": runtime.GOARCH,
		"os":           "linux",
		"config":       fields,
		"rootfs":       map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	must(t, err)
	manifest, err := json.Marshal([]map[string]any{{"Config": "config.json", "RepoTags": []string{name}, "Layers": []string{"layer.tar"}}})
	must(t, err)
	archive, err := pack([]Entry{File("manifest.json", manifest), File("config.json", config), File("layer.tar", layer)})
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
	entries := []Entry{
		Directory("bin", 0o755),
		Directory("tmp", 0o1777),
		File("bin/busybox", busybox),
		File("bin/probe", probe),
	}
	for _, applet := range strings.Fields(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, Link("bin/"+applet, "busybox"))
		}
	}
	return pack(entries)
})

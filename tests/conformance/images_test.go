package conformance

import (
	"archive/tar"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/tests/lab"
	"skerry/tests/lab/bounded"
)

const (
	imagePath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	users     = "root:x:0:0:root:/root:/bin/sh\nwww-data:x:33:33::/var/www:/bin/false\nnobody:x:65534:65534::/home:/bin/false\n"
	groups    = "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"
)

// built is a file that scripts/test has made for this suite.
func built(name string) string { return filepath.Join(lab.Checkout(), ".build/conformance", name) }

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; `make conformance` makes it", err)
	}
	return content
}

// images are stand-ins for those of registry.k8s.io: the same programs at the same paths, on Debian.
func images(t *testing.T) map[string]lab.LayeredImage {
	program := func(path, name string) lab.Entry { return lab.File(path, read(t, built(name))) }
	source := func(path, name string) lab.Entry { return program(path, "sources/"+name) }
	debian := lab.NewLayer(read(t, built("debian.tar")))
	image := func(config ocispec.ImageConfig, layers ...lab.Layer) lab.LayeredImage {
		config.Env = []string{imagePath}
		return lab.LayeredImage{Config: config, Layers: layers}
	}
	agnhost := lab.Pack(t,
		program("agnhost", "agnhost"), lab.Link("agnhost-2", "agnhost"), lab.Directory("uploads", 0o755),
		source("localhost.crt", "agnhost/porter/localhost.crt"), source("localhost.key", "agnhost/porter/localhost.key"),
		lab.File("etc/passwd", []byte(users+"user-defined-in-image:x:1000:1000::/home:/bin/sh\n")),
		lab.File("etc/group", []byte(groups+"user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n")),
		// What the tests' scripts expect of Alpine.
		lab.Link("usr/bin/sh", "bash"), lab.File("etc/wgetrc", []byte("tries = 1\n")),
		lab.Link("usr/local/bin/netstat", "/bin/busybox"), lab.Link("usr/local/bin/ping", "/bin/busybox"),
		lab.File("etc/os-release", []byte("NAME=\"Debian, standing in for Alpine Linux\"\n")),
	)
	pet := func(name string) lab.LayeredImage {
		return image(ocispec.ImageConfig{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}}, debian, agnhost,
			lab.Pack(t, source(name+".jpg", name+"/html/"+name+".jpg"), source("data.json", name+"/html/data.json")))
	}
	setuid := program("usr/local/bin/nnp", "nonewprivs")
	setuid.Mode |= 0o6000
	const e2e = "e2e-test-images/"
	return map[string]lab.LayeredImage{
		e2e + "agnhost":           image(ocispec.ImageConfig{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}, debian, agnhost),
		e2e + "kitten":            pet("kitten"),
		e2e + "nautilus":          pet("nautilus"),
		e2e + "busybox":           image(ocispec.ImageConfig{Cmd: []string{"sh"}}, busybox(t)),
		e2e + "glibc-dns-testing": image(ocispec.ImageConfig{Cmd: []string{"bash"}}, debian),
		e2e + "nginx":             image(ocispec.ImageConfig{Cmd: []string{"nginx", "-g", "daemon off;"}, StopSignal: "SIGQUIT"}, debian),
		e2e + "nonroot":           image(ocispec.ImageConfig{Cmd: []string{"sh"}, User: "1234"}, debian),
		e2e + "nonewprivs":        image(ocispec.ImageConfig{Cmd: []string{"nnp"}}, debian, lab.Pack(t, setuid)),
		e2e + "sample-apiserver": image(ocispec.ImageConfig{Entrypoint: []string{"/sample-apiserver"}},
			debian, lab.Pack(t, program("sample-apiserver", "sample-apiserver"))),
		"etcd":  image(ocispec.ImageConfig{}, debian, lab.Pack(t, program("usr/local/bin/etcd", "etcd"))),
		"pause": image(ocispec.ImageConfig{Entrypoint: []string{"/pause"}, User: "65535:65535"}, lab.Pack(t, program("pause", "pause"))),
	}
}

// shell is busybox's, whose messages a test expects. But Debian's build, unlike upstream's, drops
// variables with names such as data-1, so bash stands in where there are any.
const shell = `#!/bin/bash
while IFS== read -rd '' name _; do
  [[ $name == *[!A-Za-z0-9_]* ]] && exec -a /bin/sh /bin/bash "$@"
done </proc/self/environ
exec -a /bin/sh /bin/busybox "$@"
`

func busybox(t *testing.T) lab.Layer {
	path, err := exec.LookPath("busybox")
	if err != nil {
		t.Fatal(err)
	}
	applets, err := bounded.Output(exec.Command(path, "--list"))
	if err != nil {
		t.Fatal(err)
	}
	entries := []lab.Entry{
		lab.Directory("tmp", 0o1777), lab.Directory("root", 0o700), lab.Directory("home", 0o755), lab.Directory("var/www", 0o755),
		lab.File("etc/passwd", []byte(users)), lab.File("etc/group", []byte(groups)), lab.File("bin/busybox", read(t, path)),
		lab.File("bin/bash", read(t, "/bin/bash-static")), lab.File("bin/sh", []byte(shell)),
	}
	for _, applet := range strings.Fields(string(applets)) {
		if applet != "busybox" && applet != "sh" {
			entries = append(entries, lab.Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: "bin/" + applet, Linkname: "bin/busybox", Mode: 0o755}})
		}
	}
	return lab.Pack(t, entries...)
}

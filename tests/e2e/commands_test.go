package e2e

import (
	"strings"
	"testing"

	"skerry/tests/lab"
)

func TestBundledToolsWorkAlsoByLink(t *testing.T) {
	s := plain(t)
	s.Namespace(t).Pod(t, "visible", s.Server)
	for command, want := range map[string]string{
		"kubectl get nodes":       `server +Ready`,
		"kubectl version":         `Client Version: v1\.\S+\+skerry`,
		"crictl pods":             `Ready +visible`,
		"ctr images list --quiet": lab.Image,
	} {
		tool := strings.Fields(command)[0]
		mustMention(t, s.Server.Run(t, "skerry "+command), want)
		mustMention(t, s.Server.Run(t, "ln -sf skerry /usr/local/bin/"+tool+"; "+command), want)
	}
}

func TestVersionAndCompletionNeedNoRoot(t *testing.T) {
	const skerry = "setpriv --reuid=65534 --regid=65534 --clear-groups skerry "
	host := lab.New(t).Host(t, "laptop")
	mustMention(t, host.Run(t, skerry+"version"), `v1\.\d+\.\d+\+skerry\.\d+`)
	for _, shell := range []string{"bash", "zsh", "fish"} {
		mustMention(t, host.Run(t, skerry+"completion "+shell), "skerry")
	}
	host.Run(t, skerry+"completion bash | bash -n")
	mustMention(t, host.Run(t, skerry+"--generate-shell-completion"), `(?m)^server`, `(?m)^agent`, `(?m)^kubectl`)
	mustMention(t, host.Run(t, skerry+"server --cluster --generate-shell-completion"), `--cluster-cidr`)
}

// The kubelet's garbage collection passes over what the runtime reports as pinned.
func TestImageArchivesAreImportedAndPinned(t *testing.T) {
	s := plain(t)
	const image = "lab.test/unused:1"
	s.Server.WriteFile(t, "/run/unused.tar", lab.ImageArchive(t, image))
	s.Server.Run(t, "gzip -1 /run/unused.tar; mv /run/unused.tar.gz "+lab.DataDir+"/agent/images/")
	lab.Eventually(t, "the image to be imported", func() error {
		out, err := s.Server.Exec("skerry", "crictl", "inspecti", image)
		return lab.Expect(strings.Contains(out, `"pinned": true`), "%v\n%s", err, out)
	})
	mustMention(t, s.Server.Run(t, "skerry ctr images list name=="+image), "io.cri-containerd.pinned=pinned")
}

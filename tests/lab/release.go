package lab

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// Release is a web server in the lab that publishes skerry as a release does.
type Release struct {
	// URL is where install.sh is, under the name install.sh.
	URL string

	mu    sync.Mutex
	files map[string][]byte
}

// ServeRelease publishes the skerry under test on port 80 of the host's last address.
func (h *Host) ServeRelease(t T) *Release {
	t.Helper()
	address := At(h.Addrs()[len(h.Addrs())-1], 80)
	r := &Release{URL: "http://" + address, files: map[string][]byte{}}
	binary, err := os.ReadFile(Binary())
	must(t, err)
	script, err := os.ReadFile(filepath.Join(Checkout(), "install.sh"))
	must(t, err)
	stamp := strings.NewReplacer("release_url=''", "release_url='"+r.URL+"'", "release_version=''", "release_version='v1+lab.1'",
		"release_sums=''", fmt.Sprintf("release_sums='%x:%s'", sha256.Sum256(binary), filepath.Base(r.Asset(""))))
	r.Put("/install.sh", []byte(stamp.Replace(string(script))))
	r.Publish("v1+lab.1", binary)
	listener := h.Net().Listen(t, "tcp", address)
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { // It ends with the lab.
			if content := r.Get(request.URL.Path); content != nil {
				_, _ = w.Write(content) // The client notices.
			} else {
				http.NotFound(w, request)
			}
		}))
	}()
	return r
}

// Asset is the path of a version's binary.
func (r *Release) Asset(version string) string {
	return "/" + version + "/skerry-linux-" + runtime.GOARCH
}

// Publish adds a version with its checksum.
func (r *Release) Publish(version string, binary []byte) {
	r.Put(r.Asset(version), binary)
	r.Put("/"+version+"/sha256sums.txt", fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(binary), filepath.Base(r.Asset(version))))
}

// NextBinary returns the binary with another version, and with another CoreDNS as far as it can tell.
func (r *Release) NextBinary() []byte {
	binary := r.Get(r.Asset("v1+lab.1"))
	binary = bytes.ReplaceAll(binary, []byte("+skerry.1"), []byte("+skerry.2"))
	const sum = "0000000000000000" // It comes before its bundle's name, in the payload's index.
	end := bytes.Index(binary, []byte(" coredns.zst 0 "))
	copy(binary[end-len(sum):], sum)
	return binary
}

// Put replaces one file.
func (r *Release) Put(path string, content []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[path] = content
}

// Get returns one file, or nil.
func (r *Release) Get(path string) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.files[path]
}

// BootOpenRC makes the host one that OpenRC has booted, with no services, no skerry and no kubectl.
func (h *Host) BootOpenRC(t T) {
	t.Helper()
	// Through /usr, because only that and /etc are the host's own.
	h.Run(t, `cd '`+programPath("openrc")+`' # scripts/fetch-openrc makes it
		for dir in bin sbin lib; do [ ! -d $dir ] || cp -a $dir/. /usr/$dir/; done
		cp -a usr/. /usr/; cp -a etc/. /etc/
		umount /usr/local/bin/skerry
		rm -rf /etc/init.d/* /etc/runlevels /usr/local/bin/skerry /usr/bin/kubectl /usr/local/bin/kubectl
		mkdir -p /etc/runlevels/default /run/openrc
		printf default >/run/openrc/softlevel
		echo 'rc_cgroup_mode=none' >>/etc/rc.conf
		rc-update -u`)
}

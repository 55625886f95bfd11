package resolver

import (
	"io/fs"
	"net/netip"
	"testing"

	"skerry/pkg/config"
)

func TestPodsGetTheResolversThatTheyCanReach(t *testing.T) {
	cluster := config.Cluster{PodRanges: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}, DNS: []netip.Addr{netip.MustParseAddr("10.43.0.10")}}
	const stub, lan = "nameserver 127.0.0.53\n", "nameserver 192.168.1.1\n"
	for name, c := range map[string]struct {
		files            map[string]string
		configured, want string
	}{
		"the host's":          {files: map[string]string{hostFile: "# note\r\nnameserver\t192.168.1.1 ; router\r\nsearch  home\r\n"}, want: lan + "search home\n"},
		"systemd-resolved's":  {files: map[string]string{hostFile: stub, systemdFile: lan}, want: lan},
		"the configured file": {files: map[string]string{hostFile: stub, "/mine": lan}, configured: "/mine", want: lan},
		"the reachable ones":  {files: map[string]string{hostFile: "nameserver ::1\nnameserver fd00::1\nnameserver 10.43.0.10\n" + lan}, want: lan},
		"none for loopback":   {files: map[string]string{hostFile: "nameserver 127.0.0.1\n", systemdFile: lan}},
		"none for no file":    {},
	} {
		conf, problems := choose(c.configured, cluster, func(path string) ([]byte, error) {
			if content, found := c.files[path]; found {
				return []byte(content), nil
			}
			return nil, fs.ErrNotExist
		})
		if got, _ := conf.render(); got != c.want || (len(problems) == 1) != (c.want == "") {
			t.Errorf("%s: got %q and %v", name, got, problems)
		}
	}
}

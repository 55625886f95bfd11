package trace

import (
	"cmp"
	"strings"
	"testing"

	"skerry/pkg/nodeapi"
)

func TestABadQuerySaysWhatToWrite(t *testing.T) {
	for _, c := range []struct{ from, to, in, want string }{
		{"", "10.0.0.1:80", "", "--from"},
		{"laptop", "10.0.0.1:80", "", "write it like 192.168.1.20"},
		{"0.0.0.0", "10.0.0.1:80", "", "--from"},
		{"10.0.0.2", "10.0.0.1", "", "with a port"},
		{"10.0.0.2", "10.0.0.1:0", "", "with a port"},
		{"fd00::2", "fd00::1:80", "", "[2001:db8::10]:80"},
		{"fd00::2", "10.0.0.1:80", "", "one family"},
		{"10.0.0.2", "10.0.0.1:80", "../all", "no interface"},
	} {
		q, err := nodeapi.ParseQuery(c.from, c.to, c.in, false)
		if err = cmp.Or(err, CheckInterface(q)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gives %v", c, err)
		}
	}
	if q, err := nodeapi.ParseQuery("::ffff:10.0.0.2", "10.0.0.1:53", "lo", true); err != nil || !q.From.Is4() || q.Protocol != "UDP" {
		t.Errorf("got %+v, %v", q, err)
	}
}

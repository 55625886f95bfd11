package resolver

import (
	"net/netip"
	"strings"
	"testing"

	"skerry/pkg/network/plan"
)

func TestNoNodeTakesAPublicName(t *testing.T) {
	at := []netip.Addr{netip.MustParseAddr("192.168.1.5")}
	text := string(renderNodes([]plan.Node{{Name: "pi", Internal: at}, {Name: "example.com", Internal: at}}))
	if !strings.Contains(text, `"pi. 30 IN A 192.168.1.5"`) || strings.Contains(text, "example") {
		t.Errorf("got\n%s", text)
	}
}

package controlplane

import (
	"net"
	"testing"
)

func TestGoStillLetsAContextAnswerLookups(t *testing.T) {
	addrs, err := net.DefaultResolver.LookupIPAddr(withoutDNS{t.Context()}, "localhost")
	if err != nil || len(addrs) != 1 || !addrs[0].IP.IsGlobalUnicast() {
		t.Errorf("got %v, %v", addrs, err)
	}
}

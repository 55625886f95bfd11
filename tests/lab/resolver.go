package lab

import (
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// ServeDNS answers for the given names, and denies all others, on port 53 of addr in the host.
// Hosts ask their LAN's gateway unless their resolv.conf is changed.
func (h *Host) ServeDNS(t T, addr netip.Addr, names map[string]Addrs) {
	t.Helper()
	var conn net.PacketConn
	must(t, h.Net().Do(func() (err error) {
		conn, err = net.ListenPacket("udp", At(addr, 53))
		return err
	}))
	h.lab.onClose(func() { _ = conn.Close() })
	answer := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(resolve(query, names)) // The client asks again.
	})
	go func() { _ = dns.ActivateAndServe(nil, conn, answer) }() // It ends with the lab.
}

func resolve(query *dns.Msg, names map[string]Addrs) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	question := query.Question[0]
	addrs, known := names[strings.ToLower(strings.TrimSuffix(question.Name, "."))]
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: 1}
	switch {
	case !known:
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeA && addrs.V4().IsValid():
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: addrs.V4().AsSlice()}}
	case question.Qtype == dns.TypeAAAA && addrs.V6().IsValid():
		reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: addrs.V6().AsSlice()}}
	}
	return reply
}

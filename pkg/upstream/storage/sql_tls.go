package storage

import (
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var mysqlAddress = regexp.MustCompile(`^(?:.*@)?(tcp|unix)\(([^()]+)\)/[^?]*\??(.*)$`)

// verified makes a source ask for TLS with a check of the server's name, unless it stays on this machine or says
// itself what it wants. Both drivers would otherwise go on in clear. With files, kine asks for the same.
func verified(scheme, source string, files TLSFiles) string {
	var hosts []string
	var query url.Values
	option, value := "sslmode", "verify-full"
	if parts := mysqlAddress.FindStringSubmatch(source); scheme == "mysql" && parts != nil {
		option, value = "tls", "true"
		if query, _ = url.ParseQuery(parts[3]); parts[1] == "tcp" { // The driver reports a bad one.
			hosts = []string{parts[2]}
		}
	} else if parsed, err := url.Parse(scheme + "://" + source); err == nil {
		query = parsed.Query()
		hosts = strings.Split(parsed.Host+","+query.Get("host"), ",")
	}
	if query.Has(option) || files != (TLSFiles{}) || !slices.ContainsFunc(hosts, isRemote) {
		return source
	}
	if len(query) > 0 {
		return source + "&" + option + "=" + value
	}
	return strings.TrimSuffix(source, "?") + "?" + option + "=" + value
}

func isRemote(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	addr, _ := netip.ParseAddr(host) // A name is no loopback address.
	return host != "" && host != "localhost" && !strings.HasPrefix(host, "/") && !addr.IsLoopback()
}

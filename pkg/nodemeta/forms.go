package nodemeta

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// maxAddrs is how many addresses of a list are written or read.
const maxAddrs = 32

// Text is the key of an annotation that is taken as it is, or as JSON.
type Text string

// Read returns "" if there is none.
func (k Text) Read(annotations map[string]string) string { return annotations[string(k)] }

// Write leaves an empty value out, as the other forms do too.
func (k Text) Write(annotations map[string]string, value string) {
	if value != "" {
		annotations[string(k)] = value
	}
}

// Decode returns the zero T unless the annotation is the JSON of one.
func Decode[T any](key Text, annotations map[string]string) (value T) {
	if json.Unmarshal([]byte(key.Read(annotations)), &value) != nil {
		return *new(T)
	}
	return value
}

// Encode returns annotations that hold only value, which must be of a type that JSON can hold.
func Encode[T any](key Text, value T) map[string]string {
	text, _ := json.Marshal(value) // Only its type could make it fail.
	return map[string]string{string(key): string(text)}
}

// NameList is the key of a list of names, with commas.
type NameList string

// Has reports whether the list holds name.
func (k NameList) Has(annotations map[string]string, name string) bool {
	return slices.Contains(strings.Split(Text(k).Read(annotations), ","), name)
}

// Write stores names.
func (k NameList) Write(annotations map[string]string, names []string) {
	Text(k).Write(annotations, strings.Join(names, ","))
}

// AddrList is the key of a list of addresses, with commas.
type AddrList string

// Read returns the addresses in their plain forms.
func (k AddrList) Read(annotations map[string]string) (addrs []netip.Addr) {
	for text := range strings.SplitSeq(Text(k).Read(annotations), ",") {
		if addr, err := netip.ParseAddr(text); err == nil && len(addrs) < maxAddrs {
			addrs = append(addrs, addr.Unmap().WithZone(""))
		}
	}
	return addrs
}

// Write stores those of addrs that are valid.
func (k AddrList) Write(annotations map[string]string, addrs ...netip.Addr) {
	var texts []string
	for _, addr := range addrs {
		if addr.IsValid() && len(texts) < maxAddrs {
			texts = append(texts, addr.String())
		}
	}
	NameList(k).Write(annotations, texts)
}

// SizeList is the key of a list of NAME=SIZE, with commas.
type SizeList string

// Read returns the size that is stored with name.
func (k SizeList) Read(annotations map[string]string, name string) (size int, listed bool) {
	for entry := range strings.SplitSeq(Text(k).Read(annotations), ",") {
		text, named := strings.CutPrefix(entry, name+"=")
		if size, err := strconv.ParseUint(text, 10, 16); named && err == nil {
			return int(size), true
		}
	}
	return 0, false
}

// Write stores the sizes that are above 0, by name.
func (k SizeList) Write(annotations map[string]string, sizes map[string]int) {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if sizes[name] > 0 {
			entries = append(entries, fmt.Sprintf("%s=%d", name, sizes[name]))
		}
	}
	NameList(k).Write(annotations, entries)
}

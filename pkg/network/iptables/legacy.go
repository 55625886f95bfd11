package iptables

import (
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LegacyTables returns the names of the legacy tables that the kernel has for a family.
func LegacyTables(ipv6 bool) []string {
	path := "/proc/thread-self/net/ip_tables_names"
	if ipv6 {
		path = "/proc/thread-self/net/ip6_tables_names"
	}
	names, _ := os.ReadFile(path) // It is missing until the module is loaded.
	return strings.Fields(string(names))
}

// LegacySize returns the bytes of a family's legacy filter table, which most edits change. It runs no command, and is 0
// where there is no such table.
func LegacySize(ipv6 bool) uint32 {
	const table, getInfo = "filter", 64 // IPT_SO_GET_INFO
	family, level := unix.AF_INET, unix.SOL_IP
	if ipv6 {
		family, level = unix.AF_INET6, unix.SOL_IPV6
	}
	if !slices.Contains(LegacyTables(ipv6), table) { // Asking would make it.
		return 0
	}
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(fd) }() // It holds no data.
	var info struct {                     // struct ipt_getinfo
		name  [32]byte
		_     [12]uint32
		bytes uint32
	}
	copy(info.name[:], table)
	length := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), getInfo, // After a failure the size stays 0.
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&length)), 0)
	return info.bytes
}

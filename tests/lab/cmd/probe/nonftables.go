package main

import (
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// withoutNFTables runs a command, and all that it starts, under a seccomp filter that refuses
// netfilter's netlink socket as a kernel built without it does.
func withoutNFTables(command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	const (
		load      = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual   = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		number    = 0 // offsets in seccomp_data, on a little-endian machine
		argument1 = 16
		argument3 = 32
	)
	filter := []unix.SockFilter{
		{Code: load, K: number}, {Code: ifEqual, K: unix.SYS_SOCKET, Jf: 5},
		{Code: load, K: argument1}, {Code: ifEqual, K: unix.AF_NETLINK, Jf: 3},
		{Code: load, K: argument3}, {Code: ifEqual, K: unix.NETLINK_NETFILTER, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return unix.Exec(path, command, os.Environ())
}

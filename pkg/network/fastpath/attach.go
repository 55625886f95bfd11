package fastpath

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// attach leaves each hook of the devices with the wanted program, and with no other of skerry's.
// A hook holds its program itself, so nothing has to be pinned, and both go with the device.
func attach(links []netlink.Link, wanted map[hook]*ebpf.Program) error {
	ids := map[*ebpf.Program]ebpf.ProgramID{}
	for _, program := range wanted {
		if ids[program] == 0 {
			info, err := program.Info()
			if err != nil {
				return fmt.Errorf("identify a BPF program: %w", err)
			}
			ids[program], _ = info.ID()
		}
	}
	var first error
	for _, device := range links {
		for _, h := range []hook{ingress(device.Attrs().Index), egress(device.Attrs().Index)} {
			// A pod's device may have gone since it was listed.
			if err := h.hold(wanted[h], ids[wanted[h]]); err != nil && !errors.Is(err, unix.ENODEV) && first == nil {
				first = fmt.Errorf("%s: %w", device.Attrs().Name, err)
			}
		}
	}
	return first
}

// hold takes nil for no program. A kernel that cannot list a hook has nothing of skerry's on it.
func (h hook) hold(wanted *ebpf.Program, id ebpf.ProgramID) error {
	var present bool
	if found, err := link.QueryPrograms(link.QueryOptions{Target: h.device, Attach: h.at}); err == nil {
		for _, attached := range found.Programs {
			if attached.ID == id {
				present = true
			} else if err := h.detachIfOurs(attached.ID); err != nil {
				return err
			}
		}
	}
	if wanted == nil || present {
		return nil
	}
	return link.RawAttachProgram(link.RawAttachProgramOptions{Target: h.device, Attach: h.at, Program: wanted})
}

func (h hook) detachIfOurs(id ebpf.ProgramID) error {
	program, err := ebpf.NewProgramFromID(id)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = program.Close() }() // It is only a handle.
	info, err := program.Info()
	if err != nil || !strings.HasPrefix(info.Name, jobPrefix) {
		return err
	}
	return link.RawDetachProgram(link.RawDetachProgramOptions{Target: h.device, Attach: h.at, Program: program})
}

package fastpath

import (
	"fmt"
	"maps"
	"net/netip"

	"github.com/cilium/ebpf"

	"skerry/pkg/network/ipfamily"
)

// The sizes of the maps. What finds no room takes the ordinary path.
const maxNotes, maxPorts = 8192, 1024

// forwarder owns the programs and their maps. What it has attached goes on working without it.
type forwarder struct {
	families []connections
	ports    *ebpf.Map
	// written is the content of ports.
	written  map[mac]uint32
	programs map[role]*ebpf.Program
}

func newForwarder(podRanges []netip.Prefix) (*forwarder, error) {
	c := &forwarder{written: map[mac]uint32{}, programs: map[role]*ebpf.Program{}}
	var err error
	c.ports, err = ebpf.NewMap(&ebpf.MapSpec{Name: jobPrefix + "ports", Type: ebpf.Hash, KeySize: uint32(len(mac{})), ValueSize: 4, MaxEntries: maxPorts})
	for i := 0; err == nil && i < len(podRanges); i++ {
		family := connections{format: formats[ipfamily.Of(podRanges[i].Addr())]}
		family.notes, err = ebpf.NewMap(&ebpf.MapSpec{
			Name: jobPrefix + string(family.family), Type: ebpf.LRUHash, KeySize: family.keySize(), ValueSize: noteSize, MaxEntries: maxNotes,
		})
		c.families = append(c.families, family)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("make a BPF map: %w", err)
	}
	return c, nil
}

func (c *forwarder) close() {
	for _, program := range c.programs {
		_ = program.Close() // It is only a handle.
	}
	for _, family := range c.families {
		_ = family.notes.Close() // It is only a handle.
	}
	_ = c.ports.Close() // It is only a handle.
}

// program loads a role's program the first time that it is needed.
func (c *forwarder) program(r role) (*ebpf.Program, error) {
	if loaded := c.programs[r]; loaded != nil {
		return loaded, nil
	}
	loaded, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: string(r.job), Type: ebpf.SchedCLS, License: "Apache-2.0", Instructions: assemble(r, c.families, c.ports),
	})
	if err != nil {
		return nil, fmt.Errorf("load the BPF program %s: %w", r.job, err)
	}
	c.programs[r] = loaded
	return loaded, nil
}

// prepare fills the map of ports, and returns the program for each hook.
func (c *forwarder) prepare(w wiring) (map[hook]*ebpf.Program, error) {
	maps.DeleteFunc(c.written, func(station mac, port uint32) bool { return w.ports[station] != port && c.ports.Delete(station) == nil })
	for station, port := range w.ports {
		if c.written[station] != port && c.ports.Put(station, port) == nil {
			c.written[station] = port
		}
	}
	wanted := map[hook]*ebpf.Program{}
	for h, r := range w.roles {
		var err error
		if wanted[h], err = c.program(r); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

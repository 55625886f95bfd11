package fastpath

import (
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"skerry/tests/lab/netns"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func onDevice(name string, at func(int) hook) hook {
	return at(must(netlink.LinkByName(name)).Attrs().Index)
}

// attached names the programs on the devices.
func attached() (names []string) {
	for _, device := range must(netlink.LinkList()) {
		for _, h := range []hook{ingress(device.Attrs().Index), egress(device.Attrs().Index)} {
			for _, found := range must(link.QueryPrograms(link.QueryOptions{Target: h.device, Attach: h.at})).Programs {
				program := must(ebpf.NewProgramFromID(found.ID))
				names = append(names, device.Attrs().Name+" "+must(program.Info()).Name)
				_ = program.Close() // It is only a handle.
			}
		}
	}
	slices.Sort(names)
	return names
}

func TestKernelProgramsOutliveTheirKeeperAndLeaveOthersAlone(t *testing.T) {
	netns.Isolated(t, func(t *testing.T, ns *netns.Namespace) {
		for _, name := range []string{"pod", "exit"} {
			netns.Veth(t, netns.End{NS: ns, Name: name}, netns.End{NS: netns.New(t), Name: "eth0"})
		}
		ns.Run(t, "ip link add cni0 type bridge; ip link set pod master cni0; ip link add uplink type bridge")
		foreign, exit := must(ebpf.NewProgram(&ebpf.ProgramSpec{
			Name: "foreign", Type: ebpf.SchedCLS, Instructions: code{asm.Mov.Imm(asm.R0, -1), asm.Return()},
		})), onDevice("exit", ingress)
		if err := link.RawAttachProgram(link.RawAttachProgramOptions{Target: exit.device, Attach: exit.at, Program: foreign}); err != nil {
			t.Fatal(err)
		}
		expect := func(when string, err error, want ...string) {
			t.Helper()
			if got := attached(); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%s: %q (%v)", when, got, err)
			}
		}
		runOnce := func() error {
			k, l := newKeeper(), layout{local: bothFamilies, exits: []string{"exit", "uplink"}}
			defer k.close()
			return k.keep(l)
		}
		for _, when := range []string{"after a run", "after a restart"} {
			expect(when, runOnce(), "exit foreign", "exit skerry_in", "exit skerry_note_out", "pod skerry_note_in", "pod skerry_out", "uplink skerry_note_out")
		}
		for _, change := range []string{"tc qdisc add dev pod ingress; tc qdisc add dev exit ingress", "tc qdisc del dev pod ingress; tc qdisc add dev cni0 clsact"} {
			ns.Run(t, change)
			expect("after "+change, runOnce(), "exit foreign", "exit skerry_note_out", "uplink skerry_note_out")
		}
		expect("after removal", Remove(), "exit foreign")
		if tables := ns.Run(t, "nft list tables"); tables != "" {
			t.Errorf("left: %s", tables)
		}
	})
}

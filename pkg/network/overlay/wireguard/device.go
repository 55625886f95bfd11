package wireguard

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
	"skerry/pkg/network/netdev"
	"skerry/pkg/network/plan"
)

// Device keeps the WireGuard device and its peers. Its addresses and routes are the caller's.
type Device struct {
	KeyFile string
	// Command starts a process that calls Main, on a kernel without WireGuard.
	Command []string
	// Index is the device's, as of the last Sync.
	Index int

	key      wgtypes.Key
	client   *wgctrl.Client
	mesh     mesh
	internal []netip.Addr
}

// Sync makes the device if there is none, and takes one step towards each of the nodes. It
// returns the paths to those that have a key, and the value for this node's Annotation. Both
// hold despite an error, as far as they are not empty.
func (d *Device) Sync(now time.Time, p plan.Plan, nodes []plan.Node, reach Reach) (links []Link, annotation string, err error) {
	if d.key == (wgtypes.Key{}) {
		if d.key, err = loadKey(d.KeyFile); err != nil {
			return nil, "", err
		}
	}
	device, err := d.open()
	if err != nil {
		return nil, "", err
	}
	public := d.key.PublicKey()
	links = d.mesh.step(now, peersOf(p, public, nodes, reach), statusesOf(device))
	moved := d.internal != nil && !slices.Equal(d.internal, p.Internal)
	d.internal = p.Internal
	if change, needed := changes(device, d.key, p.Overlay, links, moved); needed {
		if err = d.client.ConfigureDevice(plan.WireGuardDevice, change); err != nil {
			err = fmt.Errorf("configure %s: %w", plan.WireGuardDevice, err)
		}
	}
	return links, advertise(public, p.Overlay.Port, links), err
}

// Hear takes note of a probe from an address, or of its answer to ours, and reports whether Sync
// is due at once.
func (d *Device) Hear(now time.Time, from netip.Addr, request bool) bool {
	return d.mesh.hear(now, from, request)
}

// Close lets go of the device, which goes on working.
func (d *Device) Close() {
	if d.client != nil {
		_ = d.client.Close() // It holds no data.
		d.client = nil
	}
}

func (d *Device) open() (*wgtypes.Device, error) {
	if d.Index == 0 {
		d.replaceOutdated()
	}
	link, err := netdev.Find(plan.WireGuardDevice)
	if link == nil && err == nil {
		d.Close() // a client does not find a kernel module that was loaded after it was made
		if err = d.create(); err == nil {
			link, err = netlink.LinkByName(plan.WireGuardDevice)
		}
	}
	if err == nil && d.client == nil {
		d.client, err = wgctrl.New()
	}
	if err != nil {
		return nil, err
	}
	d.Index = link.Attrs().Index
	device, err := d.client.Device(plan.WireGuardDevice)
	if errors.Is(err, fs.ErrNotExist) {
		// Nothing controls it, so the next step makes another.
		err = errors.Join(err, netlink.LinkDel(link))
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", plan.WireGuardDevice, err)
	}
	return device, nil
}

// replaceOutdated has this binary take the device over from another's process. If it cannot, the device is made anew.
func (d *Device) replaceOutdated() {
	pid := outdatedHolder(plan.WireGuardDevice)
	if pid == 0 {
		return
	}
	go func() { _, _ = unix.Wait4(pid, nil, 0, nil) }() // After an upgrade in place it is this process's child.
	if startUserspace(d.Command) != nil {
		_ = netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: plan.WireGuardDevice}}) // It may have gone.
	}
}

func (d *Device) create() error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = plan.WireGuardDevice
	err := netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: attrs})
	if errors.Is(err, unix.EOPNOTSUPP) {
		if err = startUserspace(d.Command); err != nil {
			return health.New("no-wireguard", "flannel-backend is wireguard-native, the kernel has no WireGuard, and the embedded one cannot start: %v", err).
				Fix("load the wireguard module, or give this host /dev/net/tun")
		}
	}
	return err
}

// loadKey makes the key on first use. It replaces a damaged one, since peers follow a new key.
func loadKey(path string) (wgtypes.Key, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return wgtypes.Key{}, err
	}
	if key, err := wgtypes.ParseKey(strings.TrimSpace(string(text))); err == nil {
		return key, nil
	}
	key, err := wgtypes.GeneratePrivateKey()
	if err == nil {
		err = atomicfile.Write(path, []byte(key.String()+"\n"), 0o600)
	}
	if err != nil {
		return wgtypes.Key{}, fmt.Errorf("make a WireGuard key: %w", err)
	}
	return key, nil
}

package plan

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"

	"skerry/pkg/config"
)

// FlannelConf is the content of the flannel-conf file. A zero field is one that the file leaves out.
type FlannelConf struct {
	Networks  []netip.Prefix
	Backend   config.Backend
	MTU       int // of the outer packets, as in flannel
	Port      uint16
	VXLAN     VXLAN
	WireGuard WireGuard
}

// netConf is flannel's net-conf.json, as far as skerry can honour it.
type netConf struct {
	Network, IPv6Network netip.Prefix
	// cluster-cidr and the plan's firewall mode decide these three.
	EnableIPv4, EnableIPv6, EnableNFTables bool

	Backend struct {
		Type string
		MTU  uint16

		VNI                int
		Port               uint16
		GBP, DirectRouting bool

		ListenPort                  uint16
		PSK                         string
		PersistentKeepaliveInterval uint16
		Mode                        string
	}
}

// ParseFlannelConf reads flannel's net-conf.json. A field that would have no effect is an error.
func ParseFlannelConf(content []byte) (FlannelConf, error) {
	var file netConf
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		return FlannelConf{}, err
	}
	if decoder.More() {
		return FlannelConf{}, errors.New("there is text after the JSON object")
	}
	b := file.Backend
	conf := FlannelConf{
		MTU:       int(b.MTU),
		Port:      cmp.Or(b.Port, b.ListenPort),
		VXLAN:     VXLAN{VNI: b.VNI, GBP: b.GBP, DirectRouting: b.DirectRouting},
		WireGuard: WireGuard{PresharedKey: config.Secret(b.PSK), KeepaliveSeconds: int(b.PersistentKeepaliveInterval)},
	}
	for _, network := range []netip.Prefix{file.Network, file.IPv6Network} {
		if network.Bits() > 0 { // k3s writes a /0 for a family that is not in use
			conf.Networks = append(conf.Networks, network.Masked())
		}
	}
	conf.Backend = map[string]config.Backend{
		"vxlan": config.BackendVXLAN, "host-gw": config.BackendHostGW, "wireguard": config.BackendWireGuard,
	}[b.Type]

	// The VNI is part of a device's name, flannel-v6.<VNI>, which may have 15 characters.
	const maxVNI, minMTU, keyLength = 9999, 656, 32
	key, err := base64.StdEncoding.DecodeString(b.PSK)
	switch {
	case conf.Backend == "":
		return FlannelConf{}, fmt.Errorf("its Backend.Type is %q, not vxlan, host-gw or wireguard", b.Type)
	case conf.Backend != config.BackendVXLAN && (conf.VXLAN != VXLAN{} || b.Port != 0):
		return FlannelConf{}, errors.New("only the type vxlan has VNI, Port, GBP and DirectRouting")
	case conf.Backend != config.BackendWireGuard && (conf.WireGuard != WireGuard{} || b.ListenPort != 0 || b.Mode != ""):
		return FlannelConf{}, errors.New("only the type wireguard has ListenPort, PSK, PersistentKeepaliveInterval and Mode")
	case b.VNI < 0 || b.VNI > maxVNI:
		return FlannelConf{}, fmt.Errorf("its Backend.VNI is %d, not between 1 and %d", b.VNI, maxVNI)
	case b.MTU != 0 && b.MTU < minMTU:
		return FlannelConf{}, fmt.Errorf("its Backend.MTU is %d, less than %d", b.MTU, minMTU)
	case b.PSK != "" && (err != nil || len(key) != keyLength):
		return FlannelConf{}, errors.New("its Backend.PSK is not a key as `wg genpsk` prints it")
	case b.Mode != "" && b.Mode != "auto" && b.Mode != "separate":
		return FlannelConf{}, fmt.Errorf("its Backend.Mode is %q, but one device carries both families over whichever works", b.Mode)
	}
	return conf, nil
}

// Command control is a tailnet's control server for the lab: tailscale.com's test server, with a
// relay and STUN on the same address, so that clients are told of no other machine.
//
//	control ADDRESS JOIN_KEY
//
// It listens on port 9911. A GET of /approve approves the routes that are advertised by then.
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"

	"tailscale.com/derp/derpserver"
	"tailscale.com/net/stunserver"
	"tailscale.com/tailcfg"
	"tailscale.com/tstest/integration/testcontrol"
	"tailscale.com/types/key"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: control ADDRESS JOIN_KEY")
	}
	addr, joinKey := os.Args[1], os.Args[2]
	control := &testcontrol.Server{
		ExplicitBaseURL: "http://" + addr + ":9911", RequireAuthKey: joinKey, AllOnline: true,
		DERPMap:                 &tailcfg.DERPMap{OmitDefaultRegions: true, Regions: map[int]*tailcfg.DERPRegion{1: startRelay(addr)}},
		DefaultNodeCapabilities: &tailcfg.NodeCapMap{tailcfg.NodeAttrDisableCaptivePortalDetection: nil},
	}
	mux := http.NewServeMux()
	mux.Handle("/", control)
	mux.HandleFunc("/approve", func(http.ResponseWriter, *http.Request) {
		// Unlike a real one, the test server would ask a machine for the key again after a restart.
		control.RequireAuthKey = ""
		for _, node := range control.AllNodes() {
			if node.Hostinfo.Valid() {
				control.SetSubnetRoutes(node.Key, node.Hostinfo.RoutableIPs().AsSlice())
			}
		}
	})
	listener, err := net.Listen("tcp", addr+":9911")
	if err != nil {
		log.Fatal(err)
	}
	log.Print("control is serving")
	log.Fatal(http.Serve(listener, mux))
}

func startRelay(addr string) *tailcfg.DERPRegion {
	listener, err := net.Listen("tcp", addr+":9912")
	if err != nil {
		log.Fatal(err)
	}
	relay := &httptest.Server{Listener: listener, Config: &http.Server{Handler: derpserver.Handler(derpserver.New(key.NewNode(), log.Printf))}}
	relay.StartTLS()
	go func() { log.Fatal(stunserver.New(context.Background()).ListenAndServe(addr + ":3478")) }()
	return &tailcfg.DERPRegion{RegionID: 1, RegionCode: "lab", Nodes: []*tailcfg.DERPNode{{
		Name: "lab", RegionID: 1, HostName: addr, IPv4: addr, IPv6: "none", DERPPort: 9912, STUNPort: 3478, InsecureForTests: true,
	}}}
}

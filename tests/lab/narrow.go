package lab

import "fmt"

// Narrow has the switch drop, without a word, the packets to the host that are larger than mtu.
func (nic *NIC) Narrow(t T, mtu int) {
	t.Helper()
	nic.LAN.net.Run(t, fmt.Sprintf("ip link set %s mtu %d", nic.port, mtu))
}

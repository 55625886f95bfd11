package join

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

// Each origin may fail failureBurst times at once, and then once in each failureInterval.
const (
	failureBurst    = 10
	failureInterval = 6 * time.Second
	maxOrigins      = 4096
)

// origin is who makes attempts: a node that has a certificate, or else an address.
type origin struct {
	node    string
	network netip.Prefix
}

func originOf(remoteAddr string) origin {
	remote, _ := netip.ParseAddrPort(remoteAddr) // Those without one share an origin.
	addr := remote.Addr().Unmap()
	// One machine has a whole /64 to choose from.
	network, _ := addr.Prefix(min(addr.BitLen(), 64)) // The length fits.
	return origin{network: network}
}

// failures limits wrong guesses. Each origin has a debt, which is paid off by the time that is stored.
type failures struct {
	mu   sync.Mutex
	paid map[origin]time.Time
}

// charge counts an attempt as a failure, unless the origin has too many. It is charged beforehand
// so that attempts made side by side count too, and the returned function takes it back.
func (f *failures) charge(from origin, now time.Time) (refund func(), allowed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paid == nil {
		f.paid = map[origin]time.Time{}
	}
	if _, known := f.paid[from]; !known && len(f.paid) >= maxOrigins {
		if maps.DeleteFunc(f.paid, func(_ origin, paid time.Time) bool { return !paid.After(now) }); len(f.paid) >= maxOrigins {
			from = origin{} // All further ones share a debt.
		}
	}
	debt := max(0, f.paid[from].Sub(now)) + failureInterval
	if debt > failureBurst*failureInterval {
		return nil, false
	}
	f.paid[from] = now.Add(debt)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if paid := f.paid[from].Add(-failureInterval); paid.After(now) {
			f.paid[from] = paid
		} else {
			delete(f.paid, from)
		}
	}, true
}

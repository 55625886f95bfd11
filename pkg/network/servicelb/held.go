package servicelb

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"skerry/pkg/atomicfile"
	"skerry/pkg/network/nft"
	"skerry/pkg/network/servicelb/dataplane"
	"skerry/pkg/network/servicelb/listener"
	"skerry/pkg/network/servicelb/model"
)

// leaseTime is how long the kernel goes on serving the ports after a stop.
const leaseTime = 30 * time.Second

// record is what a node keeps under /run, for the next skerry since boot. It is a stored format.
type record struct {
	// Since is the first start after boot.
	Since time.Time   `json:"since"`
	State model.State `json:"state"`
}

// Held is the ports that this process serves, from before it has read its configuration.
type Held struct {
	runDir string
	log    *slog.Logger

	lock    *os.File // nil while this process holds nothing
	record  record
	rules   dataplane.Compiler
	table   *nft.Writer
	proxy   *listener.Proxy
	sockets *listener.Set
}

// Resume binds the ports that the last skerry since boot served, and ends their lease in the
// kernel. It does nothing if there is no record, or if another skerry is running.
func Resume(runDir string, log *slog.Logger) *Held {
	h := &Held{runDir: runDir, log: log, table: nft.NewWriter(dataplane.TableName), proxy: &listener.Proxy{}}
	h.sockets = listener.NewSet(h.proxy)
	if atomicfile.Exists(recordFile(h.runDir)) {
		if err := h.take(); err != nil {
			log.Debug("the load balancer's ports are not resumed", "error", err)
		}
	}
	return h
}

func recordFile(runDir string) string { return filepath.Join(runDir, "state.json") }

// take makes this process the one that serves, and goes on from the record.
func (h *Held) take() error {
	if h.lock != nil {
		return nil
	}
	if err := os.MkdirAll(h.runDir, 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(filepath.Join(h.runDir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return errors.Join(err, lock.Close())
	}
	h.lock = lock
	if h.record, err = atomicfile.ReadJSON[record](recordFile(h.runDir)); err != nil {
		h.record = record{Since: time.Now()}
		return nil // Without a record there is nothing to resume.
	}
	state := h.record.State
	h.proxy.Use(state)
	h.record.State = state.Without(h.sockets.Sync(state.Sockets(), nil, time.Now()))
	if err := h.program(0); err != nil {
		h.log.Debug("resuming the load balancer's rules", "error", err)
	}
	return nil
}

// known reports whether there is a state to program. An empty table is never a guess.
func (h *Held) known() bool { return h.record.State.Targets != nil }

func (h *Held) program(lease time.Duration) error {
	if !h.known() || h.record.State.Userspace {
		return nil
	}
	return h.table.Sync(h.rules.Table(h.record.State, lease))
}

// Release closes the sockets, and has the kernel give the ports back to the host in 30 s, unless
// skerry starts again by then. It may be called more than once.
func (h *Held) Release() {
	if h.lock == nil {
		return
	}
	if err := h.program(leaseTime); err != nil {
		h.log.Warn("the load balancer's ports stay taken: " + err.Error() + "; run `nft delete table inet " + dataplane.TableName + "`")
	}
	h.sockets.Close()
	// Closing alone is not enough: a child process that is being started has a copy of the descriptor.
	if err := errors.Join(unix.Flock(int(h.lock.Fd()), unix.LOCK_UN), h.lock.Close()); err != nil {
		h.log.Debug("unlocking the load balancer", "error", err)
	}
	h.lock = nil
}

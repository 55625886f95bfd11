// Package idle makes an idle process cheap, and leaves a busy one as Go runs it.
//
// Go lets a heap grow to twice what is in use and keeps the pages, and wakes a second thread for most
// timers. Both buy speed that an idle process has no use for. So while it is idle, a process runs on one
// thread and gives its garbage back to the kernel.
package idle

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"skerry/pkg/memory"
)

// WhenIdle watches this process for as long as it runs. GOMAXPROCS and GOGC, where a user has set
// them, each turn their half off.
func WhenIdle(usable memory.Bytes) {
	threads, heap := os.Getenv("GOMAXPROCS") == "", os.Getenv("GOGC") == ""
	usualGCPercent := gcPercent(usable)
	// What a start builds stays for good, and Go never moves it, so garbage made in between leaves holes that cannot be
	// given back.
	packing := heap
	if packing {
		debug.SetGCPercent(min(packingGCPercent, usualGCPercent))
	}
	go func() {
		var p pace
		var slow bool
		var stuck uint64
		for started := time.Now(); ; {
			p.observe(watch(slow && gathering.Load(), cpuTime))
			trim := heap && p.shouldTrim(heldBytes())
			// The trims after a burst keep their threads: more work is likely to come, and would wait for them.
			if calm := p.resting && (slow || !trim); threads && calm != slow {
				slow = calm
				slowDown(slow)
			}
			if packing && (p.resting || time.Since(started) > longestStart) {
				packing = false
				debug.SetGCPercent(usualGCPercent)
			}
			if trim {
				debug.FreeOSMemory()
				stuck = freeStuckPages(stuck)
				p.trimmed(heldBytes())
			}
		}
	}()
}

// watch returns the share of a core that the next interval uses. If alert, it ends at the first glance that sees a burst.
func watch(alert bool, cpuTime func() time.Duration) float64 {
	step := interval
	if alert {
		step = glance
	}
	var total time.Duration
	for range interval / step {
		before := cpuTime()
		time.Sleep(step)
		used := cpuTime() - before
		if share := float64(used) / float64(step); alert && share >= burstShare {
			return share
		}
		total += used
	}
	return float64(total) / float64(interval)
}

const packingGCPercent, longestStart = 30, 20 * time.Second

// gcPercent is how far a busy heap may grow. On a small machine, garbage would push the programs' own pages out.
func gcPercent(usable memory.Bytes) int {
	return int(min(100, max(20, usable/(20*memory.MiB))))
}

// SkipHeapProfile is for a process that serves no profiles. The runtime's samples take up to 2 MiB.
func SkipHeapProfile() { runtime.MemProfileRate = 0 }

// GatherTimers lets an idle process's timers be late by up to timerSlack, so that many share one
// wake-up. That makes it cheap to look out for a burst of work, too. It is not for a process that
// starts lasting ones, because they would inherit that.
func GatherTimers() { gathering.Store(true) }

const timerSlack, kernelsTimerSlack = 20 * time.Millisecond, 50 * time.Microsecond

var gathering atomic.Bool

func slowDown(resting bool) {
	slack := kernelsTimerSlack
	if resting {
		slack = timerSlack
		runtime.GOMAXPROCS(1)
	} else {
		runtime.SetDefaultGOMAXPROCS()
	}
	if gathering.Load() {
		_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0) // A hint.
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for a bad argument.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

package doctor

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/memory"
)

// These are a little under the least that the benchmarks give each role.
const leastForAgent, leastForServer = 180 * memory.MiB, 310 * memory.MiB

// thrashing is the share of the last minute, in percent, in which all work waited for memory.
const thrashing = 20

var stalled = regexp.MustCompile(`(?m)^full .*avg60=([\d.]+)`)

func (e exam) memory(context.Context) []health.Finding {
	pressure, _ := os.ReadFile("/proc/pressure/memory") // Some kernels do not count it.
	return judgeMemory(memory.Read(), e.Role, pressure)
}

// TooLittleMemory returns the problem of a machine that is too small for its role.
func TooLittleMemory(machine memory.Machine, role config.Role) []health.Problem {
	least := leastForAgent
	if role == config.RoleServer {
		least = leastForServer
	}
	if machine.Usable >= least {
		return nil
	}
	return []health.Problem{health.New(codeMemory, "this machine has %d MiB of memory, and as %s it needs %d before any pod of yours",
		machine.Usable/memory.MiB, role, least/memory.MiB).Fix("give it more; an agent needs %d MiB", leastForAgent/memory.MiB)}
}

func judgeMemory(machine memory.Machine, role config.Role, pressure []byte) []health.Finding {
	if problems := TooLittleMemory(machine, role); problems != nil {
		return []health.Finding{{Problem: problems[0]}}
	}
	// On a machine with room, it is one pod that waits, at its own limit.
	if match := stalled.FindSubmatch(pressure); match != nil && machine.Available < machine.Installed/3 {
		if share, err := strconv.ParseFloat(string(match[1]), 64); err == nil && share >= thrashing {
			return []health.Finding{{
				Problem: health.New(codeMemory, "this machine is short of memory, and spends its time reading programs back from the disk").
					Fix("`skerry kubectl top pods -A` shows what takes it; give those pods limits, move them, or add memory"),
				Evidence: []string{fmt.Sprintf("all work waited for memory during %.0f %% of the last minute", share)},
			}}
		}
	}
	return nil
}

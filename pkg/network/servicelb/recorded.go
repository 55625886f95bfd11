package servicelb

import (
	"skerry/pkg/atomicfile"
	"skerry/pkg/network/servicelb/model"
)

// Recorded returns what the load balancer has last programmed since boot, which may be nothing.
func Recorded(runDir string) model.State {
	last, _ := atomicfile.ReadJSON[record](recordFile(runDir)) // Before the first sync there is none.
	return last.State
}

package process

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/upstream/containerd/daemon"
)

// reportUnknownKeys reports what the containerd that is about to run in this process passes over in the drop-ins.
func reportUnknownKeys(configFile string, dropIns []string, tracker *health.Tracker) {
	if len(dropIns) == 0 {
		return
	}
	problems := unknownPlugins(dropIns, daemon.Plugins())
	tracker.Set("containerd keys", problems...)
	var mu sync.Mutex
	daemon.OnUnknownKey(func(unknown daemon.UnknownKey) {
		mu.Lock()
		defer mu.Unlock()
		key := unknown.Key
		if unknown.Plugin != "" {
			key = fmt.Sprintf("plugins.%q.%s", unknown.Plugin, key)
		}
		problem := health.New(containerd.CodeDropIn, "%s: containerd ignores the unknown key %.200s",
			cmp.Or(unknown.File, configFile+".d"), key).Fix("correct or remove it, and restart skerry")
		if !slices.Contains(problems, problem) && len(problems) < ignored.MaxNotes {
			problems = append(problems, problem)
			tracker.Set("containerd keys", problems...)
		}
	})
}

// unknownPlugins passes over short names, which containerd translates from its first format.
func unknownPlugins(dropIns, known []string) (problems []health.Problem) {
	for _, file := range dropIns {
		var parsed struct{ Plugins map[string]any }
		content, _ := ignored.Read(file)
		_ = toml.Unmarshal(content, &parsed) // DropIns has checked the syntax, and containerd refuses another shape.
		for _, id := range slices.Sorted(maps.Keys(parsed.Plugins)) {
			if slices.Contains(known, id) || id != "io" && !strings.Contains(id, ".") {
				continue
			}
			problem := health.New(containerd.CodeDropIn, "%s: skerry's containerd has no plugin %.80q, and ignores its table", file, id).
				Fix(`remove it, or correct the name, which goes in quotes as in [plugins."io.containerd.cri.v1.runtime"]`)
			problems = append(problems, problem)
		}
	}
	return problems
}

package health

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// A value that must be written this often in this time is being undone by a program, not by a person.
const (
	contestWrites = 5
	contestWindow = 2 * time.Minute
	// contestPause without a write ends a contest.
	contestPause = 40 * time.Second
)

// Contests notices that another controller undoes skerry's writes. Its zero value is ready to use.
type Contests struct {
	mu       sync.Mutex
	byObject map[string]contest
}

type contest struct {
	value  string
	writes []time.Time
}

// Wrote notes a write that has changed an object, which is named as kubectl takes it. value stands for what was written.
func (c *Contests) Wrote(now time.Time, object, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byObject == nil {
		c.byObject = map[string]contest{}
	}
	var writes []time.Time
	if last := c.byObject[object]; last.value == value {
		writes = last.writes[max(0, len(last.writes)-contestWrites+1):]
	}
	c.byObject[object] = contest{value: value, writes: append(writes, now)}
}

// Problems returns one for each object that is being fought over.
func (c *Contests) Problems(now time.Time) (problems []Problem) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range slices.Sorted(maps.Keys(c.byObject)) {
		switch writes := c.byObject[object].writes; {
		case now.Sub(writes[len(writes)-1]) > contestPause:
			delete(c.byObject, object)
		case len(writes) == contestWrites && now.Sub(writes[0]) <= contestWindow:
			problems = append(problems, New("controller-conflict", "another controller keeps undoing what skerry writes to %s", object).
				Fix("`kubectl get %s -o yaml --show-managed-fields` names it; remove it, or turn skerry's part off", object))
		}
	}
	return problems
}

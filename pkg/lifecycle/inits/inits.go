// Package inits has a process initialise only the packages that it uses.
//
// Go initialises every package in a binary before main, and skerry's processes share one. Importing this package holds
// back all but the standard library, until Run is called. Only a main package may import it.
//
// It reads the runtime's own list of that work, and a test in tests/originals fails if a new Go changes that. It imports nothing that has
// anything to initialise, which puts it before every package that it holds back.
package inits

import (
	"runtime"
	"unsafe"
)

// task is the runtime's initTask, which the addresses of its functions follow.
type task struct{ state, functions uint32 }

const waiting, done = 0, 2

// module is the beginning of the runtime's moduledata.
type module struct {
	_     [tasksOffset]uintptr
	tasks []*task
}

const tasksOffset = 59

//go:linkname linked runtime.lastmoduledatap
var linked *module

type heldTask struct {
	*task
	path string
}

// held is in the order in which the runtime would have run them.
var held []heldTask

func init() {
	for _, t := range linked.tasks {
		if path := t.packagePath(); t.state == waiting && path != "main" && !standard(path) {
			t.state = done
			held = append(held, heldTask{t, path})
		}
	}
}

// Run initialises those of the wanted packages that are still held back. They must include all that they import.
func Run(wanted func(path string) bool) {
	runtime.LockOSThread() // As the runtime does.
	defer runtime.UnlockOSThread()
	var left []heldTask
	for _, t := range held {
		if !wanted(t.path) {
			left = append(left, t)
			continue
		}
		for i := range t.functions {
			closure := unsafe.Pointer(t.function(i))
			(*(*func())(unsafe.Pointer(&closure)))()
		}
	}
	held = left
}

func (t *task) function(i uint32) *uintptr {
	return (*uintptr)(unsafe.Add(unsafe.Pointer(t), unsafe.Sizeof(*t)+uintptr(i)*unsafe.Sizeof(uintptr(0))))
}

func (t *task) packagePath() string { return PackageAt(*t.function(0)) }

// PackageAt returns the import path of the package that has the function which begins at pc.
func PackageAt(pc uintptr) string {
	var frame runtime.Frame
	for frame.Func == nil { // Its first instructions may be those of another function, which was inlined.
		pc++
		frame, _ = runtime.CallersFrames([]uintptr{pc}).Next()
	}
	name, last := frame.Function, 0
	for i := range len(name) {
		if name[i] == '/' {
			last = i
		}
	}
	path := name[:last]
	for i := last; i < len(name) && name[i] != '.'; i++ {
		if name[i] == '%' { // A dot in the last element is written as %2e.
			path, i = path+".", i+2
		} else {
			path += name[i : i+1]
		}
	}
	return path
}

// standard goes by the first element, as the go command does. This module's has no dot either.
func standard(path string) bool {
	for i := range len(path) {
		switch path[i] {
		case '.':
			return false
		case '/':
			return path[:i] != "skerry"
		}
	}
	return true
}

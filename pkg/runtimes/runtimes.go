// Package runtimes lists the container runtimes that a node looks for on its host, under the names that k3s gives them.
package runtimes

import (
	"os/exec"
	"path/filepath"
)

// Runtime is one that a pod can name in runtimeClassName.
type Runtime struct {
	Name, Program string
	// Shim says that the program takes the place of containerd's shim, and not of runc.
	Shim bool
}

// Known returns all, with their programs' plain names.
func Known() []Runtime {
	known := []Runtime{
		{Name: "crun", Program: "crun"},
		{Name: "nvidia", Program: "nvidia-container-runtime"},
		{Name: "nvidia-cdi", Program: "nvidia-container-runtime.cdi"},
		{Name: "nvidia-experimental", Program: "nvidia-container-runtime-experimental"},
		{Name: "spin", Program: "containerd-shim-spin-v2", Shim: true},
	}
	for _, name := range []string{"lunatic", "slight", "wasmedge", "wasmer", "wasmtime", "wws"} {
		known = append(known, Runtime{Name: name, Program: "containerd-shim-" + name + "-v1", Shim: true})
	}
	return known
}

// Find returns those on the PATH or where NVIDIA's and KWasm's operators put them, with their programs' paths.
func Find() (found []Runtime) {
	for _, runtime := range Known() {
		for _, dir := range []string{"/usr/local/nvidia/toolkit", "/opt/kwasm/bin", ""} {
			if path, err := exec.LookPath(filepath.Join(dir, runtime.Program)); err == nil {
				runtime.Program = path
				found = append(found, runtime)
				break
			}
		}
	}
	return found
}

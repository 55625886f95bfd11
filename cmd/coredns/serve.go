package main

import (
	"bytes"
	"flag"
	"io"
	"log"
	"os"
	"syscall"

	"skerry/pkg/latest"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"
)

// The Deployment mounts the ConfigMaps here.
const customDir, lastGoodDir = "/etc/coredns/custom", "/etc/coredns-last-good"

const (
	// fallbackVariable names what a process is to load in place of the Corefile, and causeVariable says why.
	fallbackVariable, causeVariable = "SKERRY_DNS_FALLBACK", "SKERRY_DNS_CAUSE"
	lastGood, plain                 = "the last configuration that loaded", "the Corefile without coredns-custom"
)

// serve is CoreDNS's own main function, except that a Corefile which cannot load does not end it. The reload plugin goes
// on trying that one, and doctor reads in the log that it fails.
func serve() {
	caddy.TrapSignals()
	flag.Parse()
	var loaded latest.Value[files]
	go keepLoaded(&loaded)
	clog.SetOutput(withoutNoise{os.Stdout})
	log.SetFlags(0)
	wanted, err := caddy.LoadCaddyfile("dns")
	if err != nil {
		log.Fatal(err)
	}
	fallback := os.Getenv(fallbackVariable)
	input := caddy.CaddyfileInput{Contents: wanted.Body(), Filepath: wanted.Path(), ServerTypeName: "dns"}
	switch fallback {
	case lastGood:
		input.Contents, err = os.ReadFile(lastGoodDir + "/" + corefileKey)
	case plain:
		input.Contents = bytes.ReplaceAll(input.Contents, []byte(customDir), []byte("/nowhere"))
	}
	caddy.RegisterEventHook("skerry", func(event caddy.EventName, info any) error {
		if instance, _ := info.(*caddy.Instance); event == caddy.InstanceStartupEvent && (fallback == "" || !bytes.Equal(instance.Caddyfile().Body(), input.Contents)) {
			loaded.Set(copyOf(instance.Caddyfile().Body()))
		}
		return nil
	})
	var instance *caddy.Instance
	if err == nil {
		instance, err = caddy.Start(input)
	}
	if err != nil {
		log.Fatal(startAgain(fallback, err))
	}
	if fallback != "" {
		log.Printf("[ERROR] serving %s, because: %s", fallback, os.Getenv(causeVariable))
	}
	instance.Wait()
}

// withoutNoise drops the warning that the user has added nothing, which each look for a change would write again.
type withoutNoise struct{ io.Writer }

func (w withoutNoise) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("No files matching import glob pattern: "+customDir)) {
		return len(line), nil
	}
	return w.Writer.Write(line)
}

// startAgain replaces the process, in which plugins that have started keep their ports. It returns if nothing is left to try.
func startAgain(failed string, cause error) error {
	switch failed {
	case "":
		return syscall.Exec("/proc/self/exe", os.Args, append(os.Environ(), fallbackVariable+"="+lastGood, causeVariable+"="+cause.Error()))
	case lastGood:
		_ = os.Setenv(fallbackVariable, plain) // Both are constants.
		return syscall.Exec("/proc/self/exe", os.Args, os.Environ())
	}
	return cause
}

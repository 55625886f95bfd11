// Command probe is the program of the lab's test image. Every host has it too.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"skerry/tests/lab/probe"
)

const usage = `usage:
  probe serve [-drain DURATION] [ADDRESS...]   serve HTTP and UDP, on :8080 by default
  probe extend ADDRESS                         be a webhook and an aggregated API, with $CERT and $KEY
  probe ask tcp|udp HOST:PORT                  print who answers, and whom it sees
  probe get URL                                print the body
  probe echo HOST:PORT SIZE                    check that a datagram comes back whole
  probe dns NAME                               print the name's addresses
  probe without-nftables COMMAND...            run a command as on a kernel with no nf_tables`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	client := probe.Client{Dial: new(net.Dialer).DialContext}
	switch {
	case len(args) > 0 && args[0] == "serve":
		return serve(args[1:])
	case len(args) > 1 && args[0] == "without-nftables":
		return withoutNFTables(args[1:])
	case len(args) == 2 && args[0] == "extend":
		return probe.ServeExtension(os.Getenv("POD_NAME"), args[1], []byte(os.Getenv("CERT")), []byte(os.Getenv("KEY")))
	case len(args) == 3 && args[0] == "ask":
		answer, err := client.Ask(args[1], args[2])
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(answer)
	case len(args) == 2 && args[0] == "get":
		body, err := client.Get(args[1])
		_, writeErr := os.Stdout.Write(body)
		return errors.Join(err, writeErr)
	case len(args) == 3 && args[0] == "echo":
		size, err := strconv.ParseUint(args[2], 10, 16)
		if err != nil {
			return err
		}
		return client.Echo(args[1], int(size))
	case len(args) == 2 && args[0] == "dns":
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		addrs, err := net.DefaultResolver.LookupHost(ctx, args[1])
		fmt.Println(strings.Join(addrs, "\n"))
		return err
	}
	return errors.New(usage)
}

func serve(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	drain := flags.Duration("drain", 0, "how long to go on serving after SIGTERM")
	_ = flags.Parse(args) // It exits on an error.
	addresses := flags.Args()
	if len(addresses) == 0 {
		addresses = []string{":8080"}
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	name := cmp.Or(os.Getenv("POD_NAME"), hostname)

	signalled, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	context.AfterFunc(signalled, func() { time.AfterFunc(*drain, stop) })

	done := make(chan error, len(addresses))
	for _, address := range addresses {
		go func() { done <- probe.Serve(ctx, name, address) }()
	}
	for range addresses {
		if err := <-done; err != nil {
			return err
		}
	}
	return nil
}

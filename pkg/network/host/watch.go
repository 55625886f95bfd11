package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"skerry/pkg/latest"
	"skerry/pkg/reconcile"
)

const (
	// debounce lets a burst of changes, such as a new DHCP lease, be seen as one.
	debounce  = 200 * time.Millisecond
	retryTime = time.Second
)

// Watch keeps the interfaces and routes in facts current until ctx ends. It leaves the facts
// about the firewall as they were read at the start, because a node keeps its mode while it runs.
func Watch(ctx context.Context, facts *latest.Value[Facts], log *slog.Logger) error {
	events, err := subscribe()
	if err != nil {
		return fmt.Errorf("watch the host's network: %w", err)
	}
	defer func() { _ = events.Close() }() // It was only read.
	var changes latest.Signal
	go relay(events, &changes)
	loop := reconcile.Loop{Inputs: []reconcile.Input{&changes}, Debounce: debounce, Retry: reconcile.Backoff(retryTime, retryTime)}
	loop.Run(ctx, func(context.Context, bool) reconcile.Next {
		current, err := readNetwork()
		if err != nil {
			log.Debug("reading the host's network", "error", err)
			return reconcile.RetryIf(true)
		}
		current.Firewall = facts.Get().Firewall
		facts.Set(current)
		return reconcile.Done
	})
	return nil
}

func subscribe() (*os.File, error) {
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR |
		unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}

// relay does not parse the messages: each, like the error for lost ones, means "read again".
func relay(events *os.File, changes *latest.Signal) {
	header := make([]byte, unix.SizeofNlMsghdr)
	for {
		if _, err := events.Read(header); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		changes.Raise()
	}
}

package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/logging"
)

const (
	dnsLogs    = "/var/log/pods/kube-system_coredns-*/coredns/*.log"
	dnsLogTail = 16 << 10
	// parseRepeat is longer than CoreDNS takes to repeat that it cannot parse its files.
	parseRepeat = 15 * time.Second
)

// corefile goes by the log of this node's CoreDNS, which keeps its last good configuration meanwhile.
func (e exam) corefile(context.Context) []health.Finding {
	if !e.started() {
		return nil
	}
	files, _ := filepath.Glob(dnsLogs) // The pattern is valid.
	newest, written := "", time.Time{}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.ModTime().After(written) {
			newest, written = file, info.ModTime()
		}
	}
	tail, _ := logging.Tail(newest, dnsLogTail) // Most nodes have none.
	rejection := lastRejection(string(tail), time.Now())
	if rejection == "" {
		return nil
	}
	return []health.Finding{{
		Evidence: []string{fmt.Sprintf("%.400s", rejection)},
		Problem: health.New(codeDNSConfig, "CoreDNS refuses its configuration, and serves the last one that loaded, if there is any").
			Fix("mend it with `kubectl -n kube-system edit configmap coredns-custom`"),
	}}
}

// lastRejection reads a container's log, whose lines are TIME STREAM TAG TEXT.
func lastRejection(log string, now time.Time) (rejection string) {
	for line := range strings.Lines(log) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 4)
		switch text := fields[len(fields)-1]; {
		case strings.Contains(text, "Reloading complete"):
			rejection = ""
		case strings.Contains(text, "Corefile parse failed"):
			if at, err := time.Parse(time.RFC3339Nano, fields[0]); err == nil && now.Sub(at) < parseRepeat {
				rejection = text
			}
		case strings.Contains(text, "reload failed"), strings.Contains(text, "Error during parsing") && !strings.HasPrefix(text, "["):
			rejection = text
		}
	}
	return rejection
}

package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"skerry/tests/lab/bounded"
)

const (
	rounds = 21
	round  = 300 * time.Millisecond
)

// medians runs the measures in turn, round after round.
func medians(measures ...func() float64) []float64 {
	samples := make([][]float64, len(measures))
	for range rounds {
		for i, measure := range measures {
			samples[i] = append(samples[i], measure())
		}
	}
	result := make([]float64, len(measures))
	for i, s := range samples {
		slices.Sort(s)
		result[i] = s[rounds/2]
	}
	return result
}

func memory() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// A stream has the tunnel's TLS alone. The apiserver's whole path adds its own TLS inside, and the
// hop through the egress socket.
func BenchmarkBulk(b *testing.B) {
	r := newRig(b)
	secure := serve(tls.NewListener(listen(b), r.serverTLS), flood)
	stream := r.agent(b.Context(), r.address, serve(listen(b), flood))
	r.agent(b.Context(), r.address, secure)
	egress := must(net.Listen("unix", filepath.Join(b.TempDir(), "egress")))
	defer func() { _ = egress.Close() }()
	go func() { _ = r.router.Serve(b.Context(), egress) }() // It ends with the benchmark.
	rates := medians(
		func() float64 { return rate(must(tls.Dial("tcp", secure, r.clientTLS)), round) },
		func() float64 { return rate(stream(), round) },
		func() float64 {
			conn := bounded.Conn(must(net.Dial("unix", egress.Addr().String())))
			must(io.WriteString(conn, "CONNECT node1:10250 HTTP/1.1\r\n\r\n"))
			must(http.ReadResponse(bufio.NewReader(conn), nil))
			return rate(tls.Client(conn, r.clientTLS), round)
		},
	)
	b.ReportMetric(rates[0], "direct-Mbit/s")
	b.ReportMetric(rates[1]/rates[0], "stream/direct")
	b.ReportMetric(rates[2]/rates[0], "whole-path/direct")
}

func BenchmarkOneStreamAt50ms(b *testing.B) {
	r := newRig(b)
	stream := r.agent(b.Context(), delayed(b, r.address, 25*time.Millisecond), serve(listen(b), flood))
	b.ReportMetric(rate(stream(), 2*time.Second), "Mbit/s")
}

func BenchmarkBesideAStalledReader(b *testing.B) {
	r := newRig(b)
	source := serve(listen(b), flood)
	clean, shared := r.agent(b.Context(), r.address, source), r.agent(b.Context(), r.address, source)
	stalled := shared()
	defer func() { _ = stalled.Close() }()
	rate(shared(), round)
	before := memory()
	rates := medians(func() float64 { return rate(clean(), round) }, func() float64 { return rate(shared(), round) })
	time.Sleep(round)
	b.ReportMetric(rates[1]/rates[0], "beside/alone")
	b.ReportMetric((memory()-before)/1024, "KiB-grown")
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) } // Any end will do.

func exchange(conn net.Conn) {
	must(conn.Write([]byte{1}))
	must(io.ReadFull(conn, make([]byte, 1)))
}

func reportGoroutinesLeft(b *testing.B, before int) {
	for deadline := time.Now().Add(5 * time.Second); runtime.NumGoroutine() > before && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	b.ReportMetric(float64(max(runtime.NumGoroutine()-before, 0)), "goroutines-left")
}

func BenchmarkAThousandStreams(b *testing.B) {
	r := newRig(b)
	stream := r.agent(b.Context(), r.address, serve(listen(b), echo))
	exchange(stream())
	before, streams := runtime.NumGoroutine(), make([]net.Conn, 1000)
	for i := range streams {
		streams[i] = stream()
	}
	for _, conn := range streams {
		exchange(conn)
		_ = conn.Close()
	}
	reportGoroutinesLeft(b, before)
}

// The agents are in this process too, so the figure is an upper bound for the server's share.
func BenchmarkFiveHundredTunnels(b *testing.B) {
	const tunnels = 500
	r := newRig(b)
	target := serve(listen(b), echo)
	ctx, disconnect := context.WithCancel(b.Context())
	goroutines, before := runtime.NumGoroutine(), memory()
	for range tunnels {
		conn := r.agent(ctx, r.address, target)()
		exchange(conn)
		_ = conn.Close()
	}
	b.ReportMetric((memory()-before)/1024/tunnels, "KiB/tunnel")
	disconnect()
	reportGoroutinesLeft(b, goroutines)
}

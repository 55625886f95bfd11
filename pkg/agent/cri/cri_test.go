package cri

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/pkg/atomicfile"
	"skerry/pkg/health"
	"skerry/pkg/lifecycle"
	"skerry/pkg/network/cni"
)

type otherRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
	loaded atomic.Bool
}

func (*otherRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "cri-o"}, nil
}

func (r *otherRuntime) ImageStatus(_ context.Context, req *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	if r.loaded.Load() && req.GetImage().GetImage() == "dns:1" {
		return &runtimeapi.ImageStatusResponse{Image: &runtimeapi.Image{}}, nil
	}
	return &runtimeapi.ImageStatusResponse{}, nil
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestAnotherRuntimeIsAskedToLoadTheImageUntilItHasIt(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	t.Chdir(t.TempDir())
	socket, err := filepath.Abs("s")
	must(t, err)
	listener, err := net.Listen("unix", socket)
	must(t, err)
	server, runtime, problems := grpc.NewServer(), &otherRuntime{}, health.NewTracker(slog.New(slog.DiscardHandler))
	runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	runtimeapi.RegisterImageServiceServer(server, runtime)
	go func() { _ = server.Serve(listener) }() // It ends with the test.
	defer server.Stop()

	if name, err := Await(ctx, socket, problems); name != "cri-o" || err != nil {
		t.Fatalf("the runtime is %q, %v", name, err)
	}
	go func() {
		write := func(w io.Writer) error { _, err := io.WriteString(w, "tar"); return err }
		_ = Offer(ctx, socket, Image{"dns:1", "images/dns.tar", write}, problems) // The tracker shows it.
	}()
	must(t, lifecycle.Poll(ctx, 10*time.Millisecond, func() bool { return len(problems.Active()) == 1 }))
	content, err := os.ReadFile("images/dns.tar")
	must(t, err)
	if string(content) != "tar" || !strings.Contains(problems.Active()[0].Remedy, "load -i images/dns.tar") {
		t.Errorf("the archive holds %q, and the problem is %v", content, problems.Active())
	}
	runtime.loaded.Store(true)
	must(t, lifecycle.Poll(ctx, 10*time.Millisecond, func() bool { return len(problems.Active()) == 0 }))
}

func TestTheHostsOwnCNIFilesAreLeftAlone(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, file := range []string{"own/bridge", "own/loopback", "bin/loopback", "net/05-other.conf", "net/99-late.conf", "net/" + cni.FileName} {
		must(t, atomicfile.Write(file, []byte(file), 0o644))
	}
	own, err := filepath.Abs("own")
	dirs := CNIDirs{Config: "net", Plugins: "bin"}
	must(t, err, dirs.Lend(own), dirs.Lend(own))
	for file, want := range map[string]string{"bin/bridge": "own/bridge", "bin/loopback": "bin/loopback"} {
		if got, _ := os.ReadFile(file); string(got) != want { // Then it differs.
			t.Errorf("%s is %q, want %s", file, got, want)
		}
	}
	if rivals := dirs.Rivals(); len(rivals) != 1 || !strings.Contains(rivals[0].Cause, "05-other.conf") {
		t.Errorf("the rivals are %v", rivals)
	}
	must(t, dirs.Withdraw(own), dirs.Withdraw(own))
	left, err := filepath.Glob("[bn]*/*")
	must(t, err)
	if !reflect.DeepEqual(left, []string{"bin/loopback", "net/05-other.conf", "net/99-late.conf"}) {
		t.Errorf("left are %v", left)
	}
}

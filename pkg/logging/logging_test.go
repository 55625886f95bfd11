package logging

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type masked string

func (masked) LogValue() slog.Value { return slog.StringValue("***") }

func TestLinesArePlainAndDebugOnesComeOnlyWhenAskedFor(t *testing.T) {
	for debug, first := range map[bool]string{true: "debug: d\n", false: ""} {
		var out strings.Builder
		log := New(&out, debug)
		unit := log.With("unit", "a")
		log.Debug("d")
		unit.With("try", 2).Warn("w", "token", masked("secret"))
		unit.Error("e")
		log.Info("i")
		if want := first + "warning: w [unit: a] [try: 2] [token: ***]\nerror: e [unit: a]\ni\n"; out.String() != want {
			t.Errorf("it wrote %q, want %q", &out, want)
		}
	}
}

func TestALogIsEchoedAndNeverFailsItsWriter(t *testing.T) {
	var echo strings.Builder
	good := Files{Dir: filepath.Join(t.TempDir(), "logs"), Echo: &echo}
	for _, files := range []Files{good, good, {Dir: good.Path("kubelet"), Echo: &echo}} {
		log := files.Open("kubelet")
		n, err := log.Write([]byte("line\n"))
		if err := errors.Join(err, log.Close()); n != 5 || err != nil {
			t.Errorf("a write in %s gave %d, %v", files.Dir, n, err)
		}
	}
	got, err := os.ReadFile(filepath.Join(good.Dir, "kubelet.log"))
	if string(got) != "line\nline\n" || echo.String() != "line\nline\nline\n" {
		t.Errorf("the file holds %q (%v), and the echo %q", got, err, &echo)
	}
}

func TestAStampPrecedesEachWriteAndIsNotCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		n, err := fmt.Fprint(Stamped(&out), "100%\n")
		if n != 5 || err != nil || out.String() != time.Now().Format(time.RFC3339)+" 100%\n" {
			t.Errorf("it wrote %q, and gave %d, %v", &out, n, err)
		}
	})
}

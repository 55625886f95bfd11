package payload

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"skerry/pkg/atomicfile"
)

const programMode fs.FileMode = 0o755

// program lies in a bundle with others, which compress to half the size together.
type program struct {
	from fs.FS
	// id is its name, a dot, and the start of its SHA-256.
	id, bundle   string
	offset, size int64
}

// programsIn returns them in the order in which they lie in their bundles.
func programsIn(from fs.FS) (programs []program) {
	index, _ := fs.ReadFile(from, "embedded/index") // A plain `go build` has none.
	for line := range strings.Lines(string(index)) {
		p := program{from: from}
		if _, err := fmt.Sscan(line, &p.id, &p.bundle, &p.offset, &p.size); err == nil {
			programs = append(programs, p)
		}
	}
	return programs
}

func (p program) name() string {
	name, _, _ := strings.Cut(p.id, ".")
	return name
}

// verify says what is wrong with the copy at target.
func (p program) verify(target string) error {
	info, err := os.Lstat(target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it is missing")
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Mode()&0o111 != 0o111:
		return fmt.Errorf("its mode is %v", info.Mode())
	}
	sum, err := atomicfile.Digest(target)
	if err == nil && p.id != fmt.Sprintf("%s.%.16s", p.name(), sum) {
		return fmt.Errorf("its %d bytes have the wrong checksum", info.Size())
	}
	return err
}

// repair puts a new file in the place of a damaged one, which may be running.
func (p program) repair(target string, log *slog.Logger) error {
	damage := p.verify(target)
	if damage == nil {
		return nil
	}
	log.Warn(fmt.Sprintf("%s is damaged (%v), and is unpacked again", target, damage))
	dir := filepath.Dir(target)
	temp := filepath.Join(dir, "."+p.name()+".new")
	if err := writeAll([]program{p}, func(program) string { return temp }); err != nil {
		return errors.Join(err, os.RemoveAll(temp))
	}
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	return errors.Join(os.Rename(temp, target), atomicfile.SyncDir(dir))
}

// writeAll unpacks programs of one bundle, in one pass.
func writeAll(programs []program, target func(program) string) error {
	compressed, err := programs[0].from.Open("embedded/" + programs[0].bundle)
	if err != nil {
		return err
	}
	defer func() { _ = compressed.Close() }() // It was only read.
	content, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer content.Close()
	var at int64
	for _, p := range programs {
		if _, err := io.CopyN(io.Discard, content, p.offset-at); err != nil {
			return err
		}
		out, err := os.OpenFile(target(p), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, programMode)
		if err != nil {
			return err
		}
		_, err = io.CopyN(out, content, p.size)
		if err := errors.Join(err, out.Chmod(programMode), out.Sync(), out.Close()); err != nil {
			return err
		}
		at = p.offset + p.size
	}
	return nil
}

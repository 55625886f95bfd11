package upgrades

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/release"
	"skerry/pkg/upgrade"
)

// Store is a server's directory of releases. One that an admin has given lies under its version. One that the server has
// fetched lies under its roll, so that the next try fetches it anew.
type Store datadir.Dir

func (s Store) path(elem ...string) string {
	return datadir.Dir(s).Server("releases", filepath.Join(elem...))
}

func fetchedName(roll upgrade.Roll) string { return "roll-" + roll.ID }

// Inspect returns what the signature beside a file says of it.
func Inspect(file string) (release.Signature, error) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > release.MaxBinary {
		return release.Signature{}, health.New(release.Refused, "%.200q is neither a version nor a file of at most 1 GiB", file).
			Fix("give a version like v1.37.3+skerry.2, or a release's %s", release.OwnArch.FileName())
	}
	text, err := atomicfile.ReadStart(file+release.SignatureSuffix, release.MaxSignature+1)
	if err != nil {
		return release.Signature{}, health.New(release.Refused, "nodes run only signed releases, and %s has no signature: %v", file, err).
			Fix("give the binary that is not packed, with the release's %s file beside it", release.SignatureSuffix)
	}
	signature, err := release.ParseSignature(text)
	if err != nil {
		return signature, fmt.Errorf("%s%s: %w", file, release.SignatureSuffix, err)
	}
	return signature, nil
}

// Give replaces all that the store holds with files of one version, each for another architecture.
func (s Store) Give(files []string) (release.Version, error) {
	var signatures []release.Signature
	for _, file := range files {
		signature, err := Inspect(file)
		if err != nil {
			return release.Version{}, err
		}
		if slices.ContainsFunc(signatures, func(other release.Signature) bool {
			return other.Version != signature.Version || other.Arch == signature.Arch
		}) {
			return release.Version{}, health.New(release.Refused, "%s is %s for %s, which does not go with the files before it", file, signature.Version, signature.Arch).
				Fix("give one version, with one file for each architecture")
		}
		if path, _ := filepath.Abs(file); datadir.Within(s.path(), path) { // It was just read.
			return release.Version{}, health.New(release.Refused, "%s is in the directory that skerry empties", file).Fix("move it elsewhere")
		}
		signatures = append(signatures, signature)
	}
	err := s.Keep()
	for i, signature := range signatures {
		var binary *os.File
		if err == nil {
			binary, err = os.Open(files[i])
		}
		if err == nil {
			err = errors.Join(s.put(signature.Version.String(), signature, binary), binary.Close())
		}
	}
	return signatures[0].Version, err
}

// put writes the signature last, since open goes by that.
func (s Store) put(name string, signature release.Signature, binary io.Reader) error {
	path := s.path(name, signature.Arch.FileName())
	err := atomicfile.WriteFrom(path, io.LimitReader(binary, release.MaxBinary), 0o600)
	if err == nil {
		err = atomicfile.Write(path+release.SignatureSuffix, signature.Text, 0o600)
	}
	if _, onDisk := errors.AsType[*fs.PathError](err); onDisk {
		return health.New(release.Refused, "a server cannot store the release: %v", err).Fix("make room there")
	}
	return err
}

// open fails with fs.ErrNotExist if the store lacks the roll's binary.
func (s Store) open(roll upgrade.Roll, arch release.Arch) (joinapi.Download, error) {
	for _, name := range []string{roll.Version, fetchedName(roll)} {
		path := s.path(name, arch.FileName())
		if signature, err := Inspect(path); err == nil {
			file, err := os.Open(path)
			if err != nil {
				return joinapi.Download{}, err
			}
			info, err := file.Stat()
			if err != nil {
				return joinapi.Download{}, errors.Join(err, file.Close())
			}
			return joinapi.Download{ReadCloser: file, Size: info.Size(), Signature: signature}, nil
		}
	}
	return joinapi.Download{}, fs.ErrNotExist
}

// Keep removes every release but those with these names.
func (s Store) Keep(names ...string) error {
	all, err := atomicfile.Names(s.path())
	for _, name := range all {
		_, notVersion := release.Parse(name)
		if fetched, _ := filepath.Match("roll-*", name); (fetched || notVersion == nil) && !slices.Contains(names, name) { // The pattern is valid.
			err = errors.Join(err, os.RemoveAll(s.path(name)))
		}
	}
	return err
}

package install

import (
	"errors"
	"io/fs"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
)

const (
	etcDir     = "/etc/skerry"
	recordFile = etcDir + "/install.json"
	envFile    = etcDir + "/service.env"
	// dropInName sorts late, so that what was typed beats the files, as flags do.
	dropInName = "zz-installer.yaml"
)

// Record says what the installer put where. It is a stored format.
type Record struct {
	Role        config.Role `json:"role"`
	Binary      string      `json:"binary"`
	Links       []string    `json:"links"`
	Init        Init        `json:"init"`
	ServiceFile string      `json:"serviceFile"`
	ConfigFile  string      `json:"configFile"`
	// Running is the fingerprint of the binary and settings that last became ready.
	Running string `json:"running"`
}

// Installed returns the record of the last install, which is zero if there was none.
func Installed() (Record, error) {
	record, err := atomicfile.ReadJSON[Record](recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return record, nil
	}
	return record, err
}

func (r Record) dropIn() string         { return r.ConfigFile + ".d/" + dropInName }
func (r Record) previousBinary() string { return r.Binary + ".previous" }

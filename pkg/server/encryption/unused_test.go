package encryption

import (
	"fmt"
	"strings"
	"testing"

	"skerry/pkg/config"
	"skerry/pkg/pki"
)

func TestAKeyThatCameTooLateIsReported(t *testing.T) {
	ring := pki.Keyring{Keys: []pki.StorageKey{pki.NewStorageKey(config.AESCBC)}}
	rotating := pki.Keyring{Keys: ring.Keys, Next: pki.NewStorageKey(config.Secretbox)}
	secretbox := config.Control{EncryptSecrets: true, Cipher: config.Secretbox, CipherGiven: true}
	for _, c := range []struct {
		control config.Control
		ring    pki.Keyring
		want    string
	}{
		{config.Control{}, pki.Keyring{}, "[]"},
		{config.Control{}, ring, "goes on doing so"},
		{secretbox, ring, "rotate-keys"},
		{secretbox, rotating, "[]"},
		{secretbox, promoted(rotating), "[]"},
		{config.Control{EncryptSecrets: true, Cipher: config.AESCBC}, promoted(rotating), "[]"},
	} {
		if got := fmt.Sprint(Unused(c.control, c.ring)); !strings.Contains(got, c.want) {
			t.Errorf("want %s, got %s", c.want, got)
		}
	}
}

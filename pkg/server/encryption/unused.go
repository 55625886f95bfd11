package encryption

import (
	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
)

// Unused reports the keys of a server that came too late for the keyring that the cluster has.
func Unused(control config.Control, ring pki.Keyring) []health.Problem {
	const code health.Code = "config-unused"
	switch {
	case ring.Used() && !control.EncryptSecrets:
		return []health.Problem{health.New(code,
			"secrets-encryption: false has no effect: a cluster that encrypts Secrets goes on doing so").
			Fix("remove the key")}
	case control.CipherGiven && len(ring.Keys) > 0 && ring.Next.Name == "" && ring.Keys[0].Cipher != control.Cipher:
		return []health.Problem{health.New(code,
			"secrets-encryption-provider is %s, which holds for new keys only, and the present key is for %s",
			control.Cipher, ring.Keys[0].Cipher).Fix("run `skerry secrets-encrypt rotate-keys` on this server")}
	}
	return nil
}

package pki

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"

	"skerry/pkg/config"
)

// ProofKey lets a node and a server show each other that they know a password, without sending it. It is tied to
// the server's CA, so a proof that is made for an impostor's is of no use with the real server.
type ProofKey []byte

// NewProofKey is slow on purpose: an impostor who has a node's proof can only guess at the password.
func NewProofKey(password config.Secret, ca []byte) (ProofKey, error) {
	return pbkdf2.Key(sha256.New, password.Reveal(), []byte("skerry join proof "+HashCA(ca)), keyRounds, keyBytes)
}

// Prove returns the proof of one side for a challenge.
func (k ProofKey) Prove(side TokenUser, challenge string) []byte {
	return derive(k, string(side)+" "+challenge)
}

// Check reports whether proof is that side's.
func (k ProofKey) Check(side TokenUser, challenge string, proof []byte) bool {
	return hmac.Equal(k.Prove(side, challenge), proof)
}

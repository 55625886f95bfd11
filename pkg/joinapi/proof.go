package joinapi

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"

	"skerry/pkg/health"
	"skerry/pkg/pki"
)

// Challenge asks a server to prove that it knows a password. The node proves that first, so that a caller who
// does not know it gets nothing to guess against.
type Challenge struct {
	Nonce string `json:"nonce"`
	// TokenID is the public part of a token that expires.
	TokenID string `json:"tokenID,omitempty"`
	Proof   []byte `json:"proof"`
}

// Proof is the answer to a Challenge.
type Proof struct {
	Proof []byte `json:"proof"`
}

// demandProof fails unless the holder of ca knows the token's password.
func demandProof(ctx context.Context, address string, ca []byte, token pki.Token) error {
	key, err := pki.NewProofKey(token.Password, ca)
	if err != nil {
		return err
	}
	challenge := Challenge{Nonce: rand.Text()}
	challenge.TokenID, _, _ = pki.SplitBootstrap(token.Password)
	challenge.Proof = key.Prove(pki.NodeUser, challenge.Nonce)
	client := newClient(pki.Token{}, &tls.Config{RootCAs: pki.Pool(ca)})
	defer client.Close()
	answer, err := call[Proof](ctx, client, address, ProofPath, challenge)
	if errors.Is(err, ErrNoRoute) || err == nil && !key.Check(pki.ServerUser, challenge.Nonce, answer.Proof) {
		return health.New(WrongToken, "the server at %s has not proved that it knows this password, so it is not sent", address).
			Fix("check the server's address, and upgrade it first; or use the whole token, which starts with K10")
	}
	return err
}

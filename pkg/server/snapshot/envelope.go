package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"skerry/pkg/pki"
)

// workFactor is low, since the key is random and no password.
const workFactor = 10

// envelope is the first line of a snapshot of format 2. Its SHA-256 follows, and then an age file with what was the
// whole of format 1. It is a stored format.
type envelope struct {
	header
	// CABundle is the encrypted CA bundle, which the token opens. The key comes from the client CA in it.
	CABundle []byte `json:"authorities"`
}

// encrypt writes the envelope, and returns the writer of the content.
func encrypt(to io.Writer, e envelope, clientCAKey []byte) (io.WriteCloser, error) {
	e.Format = encryptedFormat
	line, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	recipient, err := age.NewScryptRecipient(pki.SnapshotKey(clientCAKey, line).Reveal())
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(workFactor)
	if _, err := fmt.Fprintf(to, "%s\n%x\n", line, sha256.Sum256(line)); err != nil {
		return nil, err
	}
	return age.Encrypt(to, recipient)
}

// stored is a snapshot whose beginning has been read.
type stored struct {
	// envelope is zero in format 1.
	envelope
	line []byte
	rest *bufio.Reader
}

func openStored(from io.Reader) (s stored, err error) {
	s.rest = bufio.NewReaderSize(from, maxEnvelope)
	if first, err := s.rest.Peek(1); err != nil || first[0] != '{' {
		return s, nil // Reading the content says what is wrong.
	}
	line, err := s.rest.ReadSlice('\n')
	s.line = bytes.Clone(bytes.TrimSuffix(line, []byte("\n")))
	if err != nil || json.Unmarshal(s.line, &s.envelope) != nil || s.Format == 0 {
		return s, errors.New("it has no snapshot's header")
	}
	if s.Format > encryptedFormat {
		return s, fmt.Errorf("it has format %d, and this skerry reads up to %d", s.Format, encryptedFormat)
	}
	if sum, err := s.rest.ReadSlice('\n'); err != nil || string(sum) != fmt.Sprintf("%x\n", sha256.Sum256(s.line)) {
		return s, errors.New("its header does not have its checksum")
	}
	return s, nil
}

func (s stored) encrypted() bool { return s.line != nil }

// content returns what follows the envelope. Reading it fails where a byte is not as it was written.
func (s stored) content(clientCAKey []byte) (io.Reader, error) {
	if !s.encrypted() {
		return s.rest, nil
	}
	identity, err := age.NewScryptIdentity(pki.SnapshotKey(clientCAKey, s.line).Reveal())
	if err != nil {
		return nil, err
	}
	identity.SetMaxWorkFactor(workFactor)
	content, err := age.Decrypt(s.rest, identity)
	if err != nil {
		return nil, errors.New("it is not as its cluster wrote it")
	}
	return content, nil
}

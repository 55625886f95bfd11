// Package snapshot takes, keeps and restores copies of a cluster. A snapshot holds the keys as they
// were at one revision, in a form that is the same for every datastore.
package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"skerry/pkg/server/datastore"
	"skerry/pkg/upstream/storage"
)

const (
	// format is that of the content, which the first release wrote bare.
	format          = 1
	encryptedFormat = 2
	maxLine         = 8 << 20
	maxEnvelope     = 256 << 10
)

// header is the first line of a snapshot's content. That is gzip around lines of JSON, and a stored format.
type header struct {
	Format  int       `json:"skerrySnapshot"`
	Version string    `json:"version"`
	Server  string    `json:"server"`
	Taken   time.Time `json:"taken"`
	// Cluster is the CA hash in the cluster's token. The first release did not write it.
	Cluster string `json:"cluster,omitempty"`
}

// line is each further one: an entry, and at last the end.
type line struct {
	*storage.Entry
	End *end `json:"end,omitempty"`
}

type end struct {
	Keys     int   `json:"keys"`
	Revision int64 `json:"revision"`
}

// errReencrypted means that the token or the keys for Secrets were rotated as a snapshot began.
var errReencrypted = errors.New("the cluster's keys have just changed")

func write(ctx context.Context, to io.Writer, e envelope, clientCAKey []byte, store storage.Store) error {
	h := e.header
	encrypted, err := encrypt(to, e, clientCAKey)
	if err != nil {
		return err
	}
	packed, err := gzip.NewWriterLevel(encrypted, gzip.BestSpeed)
	if err != nil {
		return err
	}
	lines := json.NewEncoder(packed)
	h.Format = format
	if err := lines.Encode(h); err != nil {
		return err
	}
	var last end
	if last.Revision, err = store.Each(ctx, "/", func(entry storage.Entry) error {
		if last.Keys++; entry.Key == datastore.CABundleKey && !bytes.Equal(entry.Value, e.CABundle) {
			return errReencrypted
		}
		return lines.Encode(line{Entry: &entry})
	}); err != nil {
		return err
	}
	return cmp.Or(lines.Encode(line{End: &last}), packed.Close(), encrypted.Close())
}

// readHeader returns a snapshot's header, and the lines after it.
func readHeader(from io.Reader) (h header, lines *bufio.Scanner, err error) {
	unpacked, err := gzip.NewReader(from)
	if err != nil {
		return h, nil, errors.New("it does not begin like a snapshot of skerry's")
	}
	lines = bufio.NewScanner(unpacked)
	lines.Buffer(nil, maxLine)
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &h) != nil || h.Format == 0 {
		return h, nil, errors.New("it has no snapshot's header")
	}
	if h.Format != format {
		return h, nil, fmt.Errorf("it has format %d, and this skerry reads %d", h.Format, format)
	}
	return h, lines, nil
}

// readEntries visits them as they come. Only a return without error says that they were whole.
func readEntries(lines *bufio.Scanner, visit func(storage.Entry) error) (revision int64, err error) {
	var last *end
	keys := 0
	for lines.Scan() {
		var next line
		switch {
		case last != nil || json.Unmarshal(lines.Bytes(), &next) != nil:
			return 0, cmp.Or(lines.Err(), fmt.Errorf("it is garbled after %d keys", keys))
		case next.End != nil:
			last = next.End
		case next.Entry == nil || !strings.HasPrefix(next.Key, "/"):
			return 0, fmt.Errorf("it is garbled after %d keys", keys)
		default:
			keys++
			if err := visit(*next.Entry); err != nil {
				return 0, err
			}
		}
	}
	if lines.Err() != nil || last == nil || last.Keys != keys {
		return 0, cmp.Or(lines.Err(), fmt.Errorf("it breaks off after %d keys", keys))
	}
	return last.Revision, nil
}

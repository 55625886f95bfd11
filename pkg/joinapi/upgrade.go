package joinapi

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"skerry/pkg/health"
	"skerry/pkg/reconcile"
	"skerry/pkg/release"
)

const (
	// UpgradePath takes an UpgradeReport, and answers with an UpgradeOrder.
	UpgradePath = "/v1/upgrade"
	// ReleasePath, followed by an architecture, serves the binary of the upgrade that is under way. StoredReleasePath
	// does so only if that server has it already.
	ReleasePath, StoredReleasePath = "/v1/release/", "/v1/stored-release/"
	// SignatureHeader holds the binary's signature, in base64, and SizeHeader its size, since it travels compressed.
	SignatureHeader, SizeHeader = "Skerry-Signature", "Skerry-Size"
)

// UpgradeReport is where a node stands.
type UpgradeReport struct {
	Node    string `json:"node"`
	Version string `json:"version"`
	// Roll is the upgrade that Staged and Failure are about.
	Roll    string `json:"roll,omitempty"`
	Staged  bool   `json:"staged,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// UpgradeOrder has a node fetch and check a release. It is zero if there is nothing for the node to do.
type UpgradeOrder struct {
	Roll    string `json:"roll,omitempty"`
	Version string `json:"version,omitempty"`
	// Switch has the node run it too, and go back unless it is healthy within Limit.
	Switch bool          `json:"switch,omitempty"`
	Limit  time.Duration `json:"limit,omitempty"`
}

// ReportUpgrade returns what the node is to do.
func (c *Client) ReportUpgrade(ctx context.Context, address string, report UpgradeReport) (UpgradeOrder, error) {
	return call[UpgradeOrder](ctx, c, address, UpgradePath, report)
}

// Download is a release's binary on its way. The caller closes it.
type Download struct {
	io.ReadCloser
	Size      int64
	Signature release.Signature
}

// Release starts the download of the binary at path.
func (c *Client) Release(ctx context.Context, address, path string) (Download, error) {
	response, err := c.send(ctx, &http.Client{Transport: c.http.Transport, CheckRedirect: c.http.CheckRedirect}, address, path, nil)
	if err != nil {
		return Download{}, err
	}
	text, _ := base64.StdEncoding.DecodeString(response.Header.Get(SignatureHeader)) // What is left is no signature.
	signature, err := release.ParseSignature(text)
	if err != nil {
		_ = response.Body.Close()
	}
	size, _ := strconv.ParseInt(response.Header.Get(SizeHeader), 10, 64) // It only serves to check for room.
	return Download{ReadCloser: response.Body, Size: size, Signature: signature}, err
}

// RetryDownload calls fetch until it succeeds, is refused, has failed too often, or ctx ends. A server that is busy,
// or still fetching itself, counts as no failure.
func RetryDownload(ctx context.Context, fetch func() error) (err error) {
	const tries = 15
	failures := 0
	ended := reconcile.Retry(ctx, reconcile.Backoff(time.Second, 4*time.Second), func() bool {
		if err = fetch(); !errors.Is(err, ErrStarting) {
			failures++
		}
		_, refused := health.As(err)
		return err == nil || refused || failures == tries
	})
	return errors.Join(err, ended)
}

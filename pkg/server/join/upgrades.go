package join

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/klauspost/compress/gzip"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/release"
)

// A server sends maxDownloads binaries at once, and each for at most downloadLimit.
const maxDownloads, downloadLimit = 8, 45 * time.Minute

// Upgrades is a server's part in them.
type Upgrades interface {
	Hear(context.Context, joinapi.UpgradeReport) (joinapi.UpgradeOrder, error)
	Open(arch release.Arch, mayFetch bool) (joinapi.Download, error)
}

func (s *Server) reportUpgrade(w http.ResponseWriter, r *http.Request, from caller) {
	var report joinapi.UpgradeReport
	if err := json.NewDecoder(r.Body).Decode(&report); err != nil {
		answer(w, http.StatusBadRequest, malformed(err))
		return
	}
	// A token for agents does not say which agent has it.
	if node, current, _ := s.certifiedNode(r); !from.server && (!current || node != report.Node || s.wasRemoved(r)) {
		answer(w, http.StatusForbidden, health.New(joinapi.WrongToken, "only a node itself may report on its upgrade"))
		return
	}
	order, err := s.Upgrades.Hear(r.Context(), report)
	reply(s, w, r, order, err)
}

func (s *Server) serveRelease(mayFetch bool) func(http.ResponseWriter, *http.Request, caller) {
	return func(w http.ResponseWriter, r *http.Request, _ caller) {
		defer s.downloads.Add(-1)
		if s.downloads.Add(1) > maxDownloads {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		download, err := s.Upgrades.Open(release.Arch(r.PathValue("arch")), mayFetch)
		if errors.Is(err, joinapi.ErrNoRoute) {
			http.NotFound(w, r)
			return
		} else if err != nil {
			reply(s, w, r, struct{}{}, err)
			return
		}
		defer func() { _ = download.Close() }() // It is only read.
		w.Header().Set(joinapi.SignatureHeader, base64.StdEncoding.EncodeToString(download.Signature.Text))
		w.Header().Set(joinapi.SizeHeader, strconv.FormatInt(download.Size, 10))
		w.Header().Set("Content-Encoding", "gzip")                                        // A node's line may be slow.
		w.Header().Set("Connection", "close")                                             // The deadline would outlast the request.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadLimit)) // Keep-alives end a dead connection too.
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)                               // The level is valid.
		if _, err := io.Copy(packed, download); err == nil {
			_ = packed.Close() // The node notices.
		}
	}
}

package upgrades

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
	"skerry/pkg/reconcile"
	"skerry/pkg/release"
	"skerry/pkg/server/datastore"
	"skerry/pkg/upgrade"
)

const fetchLimit = 45 * time.Minute

// Supplier is what one server does for the nodes that ask it.
type Supplier struct {
	Self    string
	Store   Store
	Records *datastore.Records
	// Peers returns a new client of the other servers.
	Peers func() *joinapi.Client
	// NoProxy is the user's NO_PROXY, which this process's own environment lacks.
	NoProxy  string
	Problems *health.Tracker

	// fetches holds, by roll and architecture, a function that gives the outcome or joinapi.ErrStarting.
	fetches sync.Map
}

// Run reports an upgrade that has stopped, and frees the disk after one, until ctx ends.
func (s *Supplier) Run(ctx context.Context) error {
	var last upgrade.Roll
	reconcile.Loop{Inputs: []reconcile.Input{&s.Records.Current}}.Run(ctx, func(context.Context, bool) reconcile.Next {
		roll := s.Records.Current.Get().Roll
		s.Problems.Set("upgrade", roll.Problems()...)
		// What an admin has given stays for an upgrade that is about to begin, and for another try unless every node refused it.
		switch ended := last.Active() && !roll.Active(); {
		case ended && roll.Phase == upgrade.Stopped && !roll.DryRun && (last.Phase != upgrade.Checking || len(roll.At(upgrade.Staged)) > 0):
			_ = s.Store.Keep(roll.Version) // The next upgrade tries again.
		case ended:
			_ = s.Store.Keep() // As above.
		}
		last = roll
		return reconcile.Done
	})
	return nil
}

// Hear records a node's report, and returns its order.
func (s *Supplier) Hear(ctx context.Context, report joinapi.UpgradeReport) (order joinapi.UpgradeOrder, err error) {
	if roll := s.Records.Current.Get().Roll; !reflect.DeepEqual(roll.Hear(report), roll) {
		err = s.Records.ChangeRoll(ctx, func(roll upgrade.Roll) upgrade.Roll { return roll.Hear(report) })
	} else if roll.ID != report.Roll {
		// The node may have its order from a server that has heard sooner.
		err = s.Records.Refresh(ctx)
	}
	return s.Records.Current.Get().Roll.Order(report.Node), err
}

// Open returns the binary of the upgrade that is under way. If the server lacks it, it begins to fetch it if it may,
// and the caller asks again.
func (s *Supplier) Open(arch release.Arch, mayFetch bool) (joinapi.Download, error) {
	roll := s.Records.Current.Get().Roll
	if !roll.Active() || !arch.Valid() {
		return joinapi.Download{}, joinapi.ErrStarting
	}
	download, err := s.Store.open(roll, arch)
	if !errors.Is(err, fs.ErrNotExist) {
		return download, err
	} else if !mayFetch {
		return download, joinapi.ErrNoRoute
	}
	key, outcome := roll.ID+"/"+string(arch), make(chan error, 1)
	running, begun := s.fetches.LoadOrStore(key, outcome)
	if !begun {
		go func() { outcome <- s.fetch(roll, arch) }()
	}
	select {
	case err := <-running.(chan error):
		s.fetches.Delete(key)
		if err != nil {
			return download, err
		}
	default:
	}
	return download, joinapi.ErrStarting
}

func (s *Supplier) fetch(roll upgrade.Roll, arch release.Arch) error {
	ctx, stop := s.Records.Current.While(context.Background(), func(now datastore.Cluster) bool { return now.Roll.ID == roll.ID && now.Roll.Active() })
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	err := joinapi.RetryDownload(ctx, func() error { return s.fetchOnce(ctx, roll, arch) })
	if _, refused := health.As(err); err != nil && !refused {
		return health.New(release.Refused, "the server %s cannot fetch the release: %v", s.Self, err).Fix("`skerry doctor` there may say why")
	}
	return err
}

func (s *Supplier) fetchOnce(ctx context.Context, roll upgrade.Roll, arch release.Arch) error {
	download, err := s.fromPeers(ctx, arch)
	switch {
	case errors.Is(err, joinapi.ErrNoRoute) && roll.URL == "":
		return health.New(release.Refused, "no server has %s for %s", roll.Version, arch).
			Fix("give `skerry upgrade` a file for each architecture, or --url")
	case errors.Is(err, joinapi.ErrNoRoute):
		download, err = s.fromURL(ctx, roll, arch)
	}
	if err != nil {
		return err
	}
	defer func() { _ = download.Close() }() // It is only read.
	// Under the name that was asked for. The node refuses a signature that says otherwise.
	download.Signature.Arch = arch
	return s.Store.put(fetchedName(roll), download.Signature, download)
}

// fromPeers fails with joinapi.ErrNoRoute if every other server says that it lacks the binary.
func (s *Supplier) fromPeers(ctx context.Context, arch release.Arch) (download joinapi.Download, failure error) {
	client := s.Peers()
	defer client.Close()
	failure = joinapi.ErrNoRoute
	for _, server := range s.Records.Current.Get().Servers.Without(s.Self) {
		var err error
		for _, addr := range server.Addrs {
			if download, err = client.Release(ctx, addr.String(), joinapi.StoredReleasePath+string(arch)); err == nil {
				return download, nil
			} else if errors.Is(err, joinapi.ErrNoRoute) {
				break
			}
		}
		if !errors.Is(err, joinapi.ErrNoRoute) {
			failure = fmt.Errorf("ask %s: %w", server.Name, err)
		}
	}
	return download, failure
}

func (s *Supplier) fromURL(ctx context.Context, roll upgrade.Roll, arch release.Arch) (joinapi.Download, error) {
	proxy := httpproxy.FromEnvironment()
	proxy.NoProxy = s.NoProxy
	client := &http.Client{Transport: &http.Transport{
		Proxy:             func(r *http.Request) (*url.URL, error) { return proxy.ProxyFunc()(r.URL) },
		DisableKeepAlives: true, DisableCompression: true, TLSHandshakeTimeout: time.Minute, ResponseHeaderTimeout: time.Minute,
	}}
	get := func(address string) (*http.Response, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err == nil && response.StatusCode != http.StatusOK {
			_ = response.Body.Close()
			err = fmt.Errorf("%s answers %d", address, response.StatusCode)
		}
		if err != nil {
			return nil, health.New(release.Refused, "the server %s cannot download the release: %v", s.Self, err).
				Fix("check the version and --url, or give `skerry upgrade` the file")
		}
		return response, nil
	}
	address := roll.URL + "/" + strings.ReplaceAll(roll.Version, "+", "%2B") + "/" + arch.FileName()
	response, err := get(address + release.SignatureSuffix)
	if err != nil {
		return joinapi.Download{}, err
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, release.MaxSignature+1))
	if _ = response.Body.Close(); err != nil {
		return joinapi.Download{}, err
	}
	signature, err := release.ParseSignature(text)
	if err == nil {
		response, err = get(address)
	}
	if err != nil {
		return joinapi.Download{}, err
	}
	return joinapi.Download{ReadCloser: response.Body, Signature: signature}, nil
}

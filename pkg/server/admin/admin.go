// Package admin carries commands from skerry's command line to the server that runs on the same
// machine, over a socket that only root can open.
package admin

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/rpc"
	"slices"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/etcd"
	"skerry/pkg/server/join"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/upstream/storage"
)

const (
	commandLimit  = 30 * time.Second
	snapshotLimit = 24 * time.Hour
)

// NotRunning is the code of the problem that no server takes commands here.
const NotRunning health.Code = "server-not-running"

// None is the request or the answer of a command that has none.
type None bool

// Commands are what a running server does for its admin. Each method is one, in the form of net/rpc.
type Commands struct {
	Store   storage.Store
	Records *datastore.Records
	Archive snapshot.Archive
	Tokens  join.Tokens
	Keys    encryption.Keys
	Cipher  config.Cipher
	// Members is nil without embedded etcd.
	Members *etcd.Members
	Remove  func(ctx context.Context, server string) error
	// Adopt makes this server act on a change at once.
	Adopt func(datastore.Cluster) error
}

// Serve takes commands on listener until that is closed.
func Serve(listener net.Listener, commands *Commands) error {
	server := rpc.NewServer()
	if err := server.Register(commands); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil { // Out of descriptors, most likely.
			time.Sleep(time.Second)
			continue
		}
		go server.ServeConn(conn)
	}
}

// Call has the running server carry out the named method of Commands.
func Call[Answer any](method string, request any) (answer Answer, err error) {
	client, err := rpc.Dial("unix", datadir.AdminSocket)
	if errors.Is(err, fs.ErrPermission) {
		return answer, health.New("not-root", "only root may give a server commands").Fix("run it with sudo")
	} else if err != nil {
		return answer, health.New(NotRunning, "no skerry server runs on this machine").Fix("run this on a server that is up")
	}
	defer func() { _ = client.Close() }() // The answer has been read by then.
	err = client.Call("Commands."+method, request, &answer)
	return answer, err
}

func limited() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), commandLimit)
}

// SnapshotArchive returns where the server keeps snapshots.
func (c *Commands) SnapshotArchive(_ None, archive *snapshot.Archive) error {
	*archive = c.Archive
	return nil
}

// SnapshotRequest asks for a snapshot.
type SnapshotRequest struct {
	Name    string
	Archive snapshot.Archive
}

// SnapshotResult holds the copies that were made, and why another was not.
type SnapshotResult struct {
	Saved   []snapshot.Info
	Failure string
}

// SaveSnapshot takes a snapshot.
func (c *Commands) SaveSnapshot(request SnapshotRequest, result *SnapshotResult) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), snapshotLimit)
	defer cancel()
	check, stop := limited()
	defer stop()
	if err := c.Records.Refresh(check); err != nil {
		return health.New("snapshot-failed", "the datastore does not answer: %v", err).Fix("take the snapshot once it does")
	}
	if result.Saved, err = request.Archive.Save(ctx, c.Store, request.Name); err != nil {
		result.Failure = err.Error()
	}
	return nil
}

// TokenRequest asks for a token that admits agents.
type TokenRequest struct {
	Password    config.Secret
	TTL         time.Duration
	Description string
}

// CreateToken returns the new token's full form.
func (c *Commands) CreateToken(request TokenRequest, full *config.Secret) error {
	ctx, cancel := limited()
	defer cancel()
	*full = pki.Token{CAHash: c.Records.Current.Get().Token.CAHash, User: pki.BootstrapUser, Password: request.Password}.Full()
	return c.Tokens.Create(ctx, request.Password, request.TTL, request.Description)
}

// ListTokens returns the tokens that were created.
func (c *Commands) ListTokens(_ None, tokens *[]join.TokenInfo) (err error) {
	ctx, cancel := limited()
	defer cancel()
	*tokens, err = c.Tokens.List(ctx)
	return err
}

// DeleteToken ends one of them.
func (c *Commands) DeleteToken(id string, _ *None) error {
	ctx, cancel := limited()
	defer cancel()
	return c.Tokens.Delete(ctx, id)
}

// RotateToken replaces the cluster's token, and returns the file that holds the new one.
func (c *Commands) RotateToken(token pki.Token, file *string) error {
	ctx, cancel := limited()
	defer cancel()
	cluster := c.Records.Current.Get()
	switch {
	case token.CAHash != "" && token.CAHash != cluster.Token.CAHash:
		return health.New("token-malformed", "the CA hash in the new token is not this cluster's").Fix("give only a password")
	case token.Password == cluster.Token.Password || token.Password == cluster.Bundle.AgentPassword(cluster.Token.Password):
		return health.New("token-malformed", "the new token is already in use").Fix("choose another, or give none and one is made")
	}
	if err := c.Records.RotateToken(ctx, token.Password); err != nil {
		return err
	}
	*file = c.Archive.Dir.Server("token")
	return c.Adopt(c.Records.Current.Get())
}

// EncryptionStatus returns the state of the encryption of Secrets.
func (c *Commands) EncryptionStatus(_ None, status *encryption.Status) (err error) {
	*status, err = c.Keys.Status(context.Background())
	return err
}

// RotateKeys starts a rotation of the keys that encrypt Secrets.
func (c *Commands) RotateKeys(None, *None) error {
	ctx, cancel := limited()
	defer cancel()
	return c.Keys.Rotate(ctx, c.Cipher)
}

// Member describes a server. Its JSON form is the output of `member list`.
type Member struct {
	Name string `json:"name"`
	// API is its advertised address, and Peer that of its member of embedded etcd.
	API     string `json:"api,omitempty"`
	Peer    string `json:"peer,omitempty"`
	Learner bool   `json:"learner,omitempty"`
}

// ListMembers returns the servers on the roster, and any member of embedded etcd that is not.
func (c *Commands) ListMembers(_ None, members *[]Member) error {
	ctx, cancel := limited()
	defer cancel()
	if err := c.Records.Refresh(ctx); err != nil {
		return err
	}
	for _, server := range c.Records.Current.Get().Servers {
		*members = append(*members, Member{Name: server.Name, API: server.Addrs[len(server.Addrs)-1].String()})
	}
	if c.Members == nil {
		return nil
	}
	peers, err := c.Members.List(ctx)
	for _, peer := range peers.Members {
		i := slices.IndexFunc(*members, func(m Member) bool { return m.Name == peer.Name })
		if i < 0 {
			i, *members = len(*members), append(*members, Member{Name: peer.Name})
		}
		(*members)[i].Peer, (*members)[i].Learner = peer.Addr.String(), peer.Learner
	}
	return err
}

// RemoveMember removes another server.
func (c *Commands) RemoveMember(name string, _ *None) error {
	if name == c.Archive.Server {
		return health.New("server-is-self", "%s is this server", name).Fix("run the command on another")
	}
	return c.Remove(context.Background(), name)
}

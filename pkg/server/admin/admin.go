// Package admin carries commands from skerry's command line to the server that runs on the same
// machine, over a socket that only root can open.
package admin

import (
	"context"
	"net/http"
	"time"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
	"skerry/pkg/server/carotation"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/encryption"
	"skerry/pkg/server/join"
	"skerry/pkg/server/snapshot"
	"skerry/pkg/server/upgrades"
	"skerry/pkg/upgrade"
	"skerry/pkg/upstream/storage"
)

const (
	commandLimit  = 30 * time.Second
	snapshotLimit = 24 * time.Hour
)

// Commands are what a running server does for its admin.
type Commands struct {
	Store    storage.Store
	Records  *datastore.Records
	Archive  snapshot.Archive
	Tokens   join.Tokens
	Keys     encryption.Keys
	Cipher   config.Cipher
	Nodes    Nodes
	Upgrades upgrades.Commands
	Rotator  carotation.Rotator
	// Adopt makes this server act on a change at once.
	Adopt func(datastore.Cluster) error
}

// Nodes are the cluster's machines.
type Nodes interface {
	RemoveServer(ctx context.Context, name string) error
	KeepServer(ctx context.Context, name string) error
	DescribeAgent(ctx context.Context, name string) (Agent, error)
	RemoveAgent(ctx context.Context, name string) error
	ReadmitAgent(ctx context.Context, name string) error
	DrainAgent(context.Context, DrainRequest) error
	ListNodes(context.Context) ([]Node, error)
	StepDown(context.Context) error
	// CheckAPI leaves the datastore out.
	CheckAPI(context.Context) error
}

// Agent is what the removal of one would concern.
type Agent struct {
	// Answers says that its Node is Ready.
	Registered, Answers bool
	// Server says that it is one, and so knows the keys of the CAs.
	Server  bool
	Volumes []string
	// Unmanaged are its pods that no controller would replace.
	Unmanaged []string
	// JoinedWith is empty if that was not recorded.
	JoinedWith join.TokenName
}

// DrainRequest asks for a node's pods to be moved away.
type DrainRequest struct {
	Node  string
	Limit time.Duration
}

// Node is one line of `node list`, whose JSON form this is.
type Node struct {
	Name    string      `json:"name"`
	Role    config.Role `json:"role"`
	Version string      `json:"version"`
	// State is Ready, NotReady, removed, or for a server without a Node, agentless.
	State       string    `json:"state"`
	LastContact time.Time `json:"lastContact,omitzero"`
	// Skew says what is wrong with its version.
	Skew string `json:"skew,omitempty"`
}

// The commands.
const (
	// SnapshotArchive returns where the server keeps snapshots.
	SnapshotArchive Command[None, snapshot.Archive]          = "snapshot-archive"
	SaveSnapshot    Command[SnapshotRequest, SnapshotResult] = "save-snapshot"
	// CreateToken returns the new token's full form.
	CreateToken Command[TokenRequest, config.Secret] = "create-token"
	ListTokens  Command[None, []join.TokenInfo]      = "list-tokens"
	DeleteToken Command[string, None]                = "delete-token"
	// RotateToken replaces the cluster's token, and returns the file that holds the new one.
	RotateToken      Command[pki.Token, string]       = "rotate-token"
	EncryptionStatus Command[None, encryption.Status] = "encryption-status"
	// RotateKeys starts a rotation of the keys that encrypt Secrets.
	RotateKeys Command[None, None] = "rotate-keys"
	// RemoveMember removes another server.
	RemoveMember Command[string, None] = "remove-member"
	// KeepMember cancels a pending removal.
	KeepMember Command[string, None] = "keep-member"

	DescribeAgent Command[string, Agent] = "describe-agent"
	RemoveAgent   Command[string, None]  = "remove-agent"
	ReadmitAgent  Command[string, None]  = "readmit-agent"
	// DrainAgent is for one that is about to be removed.
	DrainAgent Command[DrainRequest, None] = "drain-agent"
	ListNodes  Command[None, []Node]       = "list-nodes"

	// RotateCAs begins a rotation. FinishCAs takes its last stage, if told so without the nodes that are off.
	RotateCAs Command[carotation.Request, None] = "rotate-cas"
	FinishCAs Command[bool, None]               = "finish-cas"
	CAStatus  Command[None, carotation.Status]  = "ca-status"

	// StartUpgrade takes the data of the ConfigMap. It and SteerUpgrade return the ID of the roll that follows.
	StartUpgrade  Command[map[string]string, string] = "start-upgrade"
	SteerUpgrade  Command[upgrades.Verb, string]     = "steer-upgrade"
	UpgradeStatus Command[None, upgrade.Roll]        = "upgrade-status"
)

// Handler takes the commands.
func (c *Commands) Handler() http.Handler {
	routes := http.NewServeMux()
	SnapshotArchive.handle(routes, commandLimit, func(context.Context, None) (snapshot.Archive, error) { return c.Archive, nil })
	SaveSnapshot.handle(routes, snapshotLimit, c.saveSnapshot)
	CreateToken.handle(routes, commandLimit, c.createToken)
	ListTokens.handle(routes, commandLimit, func(ctx context.Context, _ None) ([]join.TokenInfo, error) { return c.Tokens.List(ctx) })
	DeleteToken.handle(routes, commandLimit, withoutAnswer(c.Tokens.Delete))
	RotateToken.handle(routes, commandLimit, c.rotateToken)
	EncryptionStatus.handle(routes, snapshotLimit, func(ctx context.Context, _ None) (encryption.Status, error) { return c.Keys.Status(ctx) })
	RotateKeys.handle(routes, commandLimit, func(ctx context.Context, _ None) (None, error) { return None{}, c.Keys.Rotate(ctx, c.Cipher) })
	KeepMember.handle(routes, commandLimit, withoutAnswer(c.Nodes.KeepServer))
	RemoveMember.handle(routes, commandLimit, withoutAnswer(c.removeMember))
	DescribeAgent.handle(routes, commandLimit, c.Nodes.DescribeAgent)
	RemoveAgent.handle(routes, commandLimit, withoutAnswer(c.Nodes.RemoveAgent))
	ReadmitAgent.handle(routes, commandLimit, withoutAnswer(c.Nodes.ReadmitAgent))
	DrainAgent.handle(routes, snapshotLimit, withoutAnswer(c.Nodes.DrainAgent))
	ListNodes.handle(routes, commandLimit, func(ctx context.Context, _ None) ([]Node, error) { return c.Nodes.ListNodes(ctx) })
	RotateCAs.handle(routes, commandLimit, withoutAnswer(c.Rotator.Begin))
	FinishCAs.handle(routes, commandLimit, withoutAnswer(c.Rotator.Finish))
	CAStatus.handle(routes, commandLimit, func(ctx context.Context, _ None) (carotation.Status, error) { return c.Rotator.Status(ctx) })
	StartUpgrade.handle(routes, commandLimit, c.Upgrades.Start)
	SteerUpgrade.handle(routes, commandLimit, c.Upgrades.Steer)
	UpgradeStatus.handle(routes, commandLimit, func(ctx context.Context, _ None) (upgrade.Roll, error) { return c.Upgrades.Status(ctx) })
	serving.handle(routes, servingLimit, c.serving)
	stepDown.handle(routes, stepDownLimit, func(ctx context.Context, _ None) (None, error) { return None{}, c.Nodes.StepDown(ctx) })
	return routes
}

func withoutAnswer[Request any](run func(context.Context, Request) error) func(context.Context, Request) (None, error) {
	return func(ctx context.Context, request Request) (None, error) { return None{}, run(ctx, request) }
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

func (c *Commands) saveSnapshot(ctx context.Context, request SnapshotRequest) (result SnapshotResult, err error) {
	check, stop := context.WithTimeout(ctx, commandLimit)
	defer stop()
	if err := c.Records.Refresh(check); err != nil {
		return result, health.New("snapshot-failed", "the datastore does not answer: %v", err).Fix("take the snapshot once it does")
	}
	if result.Saved, err = request.Archive.Save(ctx, c.Store, request.Name); err != nil {
		result.Failure = err.Error()
	}
	return result, nil
}

// TokenRequest asks for a token that admits agents.
type TokenRequest struct {
	Password    config.Secret
	TTL         time.Duration
	Description string
}

func (c *Commands) createToken(ctx context.Context, request TokenRequest) (config.Secret, error) {
	token := pki.Token{CAHash: c.Records.Current.Get().Token.CAHash, User: pki.BootstrapUser, Password: request.Password}
	return token.Full(), c.Tokens.Create(ctx, request.Password, request.TTL, request.Description)
}

func (c *Commands) rotateToken(ctx context.Context, token pki.Token) (file string, err error) {
	cluster := c.Records.Current.Get()
	switch {
	case token.CAHash != "" && token.CAHash != cluster.Token.CAHash:
		return "", health.New("token-malformed", "the CA hash in the new token is not this cluster's").Fix("give only a password")
	case token.Password == cluster.Token.Password || token.Password == cluster.Bundle.AgentPassword(cluster.Token.Password):
		return "", health.New("token-malformed", "the new token is already in use").Fix("choose another, or give none and one is made")
	}
	if err := c.Records.RotateToken(ctx, token.Password); err != nil {
		return "", err
	}
	return c.Archive.Dir.Server("token"), c.Adopt(c.Records.Current.Get())
}

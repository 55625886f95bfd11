package e2e

// cure is what has to follow when a file is damaged and the machine starts.
type cure int

const (
	// selfHeals: pods serve with no help.
	selfHeals cure = iota
	// comesBack: it heals, and has its earlier content again.
	comesBack
	// mayNeedRemedy: it heals, or skerry names the file and a command that cures it.
	mayNeedRemedy
	// notSkerrys: it is the user's or the host's, and is left alone.
	notSkerrys
)

// damageRound names the files that are damaged together. Two files are in different rounds if the cure
// for one would hide that the other has none, or if one is the source from which the other heals.
type damageRound string

const (
	copiesRound      damageRound = "copies"
	blobsRound       damageRound = "blobs and keys"
	snapshotterRound damageRound = "snapshotter"
	metadataRound    damageRound = "metadata"
)

// keptFile is a row of the table. Its pattern is a regular expression for a whole path.
type keptFile struct {
	pattern string
	round   damageRound
	cure    cure
}

const (
	inData       = `/var/lib/skerry/`
	inContainerd = inData + `agent/containerd/io\.containerd\.`
)

// keptFiles has a row for every file on a node's disk. The first row that matches counts.
var keptFiles = []keptFile{
	{`/etc/skerry/(config\.yaml|registries\.yaml|token)`, "", notSkerrys},
	{inData + `(agent/images|storage)/.*|/var/lib/home/.*`, "", notSkerrys},

	// What an earlier round has set aside.
	{`.*\.damaged|` + inData + `server/db/replaced-.*`, "", notSkerrys},

	{inData + `data/.*`, copiesRound, comesBack},
	{inData + `logs/.*|/var/log/(pods|containers)/.*`, copiesRound, selfHeals},
	{inData + `agent/etc/.*`, copiesRound, comesBack},
	{inData + `agent/(cluster|nodes|network-policy|network-policy-pods)\.json`, copiesRound, selfHeals},
	{inData + `agent/pki/[\w-]+\.(crt|kubeconfig)`, copiesRound, selfHeals},
	{inData + `agent/pki/[\w-]+\.key`, blobsRound, selfHeals},
	{inData + `agent/overlay/wireguard\.key`, blobsRound, selfHeals},
	{inData + `agent/(volumes|volume-dirs|credentials)\.json`, snapshotterRound, selfHeals},
	{inData + `server/(node-name|etcd-servers\.json)`, copiesRound, selfHeals},
	{`/etc/skerry/node/cluster-location\.json`, snapshotterRound, selfHeals},
	{`/etc/skerry/node/password`, blobsRound, comesBack},
	{inData + `format`, copiesRound, comesBack},

	{inContainerd + `metadata\.v1\.bolt/meta\.db`, metadataRound, selfHeals},
	{inContainerd + `snapshotter\.v1\.\w+/metadata\.db`, snapshotterRound, selfHeals},
	{inContainerd + `snapshotter\.v1\.\w+/snapshots/.*`, copiesRound, selfHeals},
	{inContainerd + `content\.v1\.content/blobs/.*`, blobsRound, comesBack},
	{inContainerd + `grpc\.v1\.(cri|introspection)/.*`, copiesRound, selfHeals},
	{`/var/lib/cni/results/.*`, copiesRound, selfHeals},
	{`/var/lib/kubelet/(\w+_state|device-plugins/.*|image_manager/.*|pods/.*)`, copiesRound, selfHeals},

	{`/etc/skerry/skerry\.yaml`, copiesRound, selfHeals},
	{inData + `server/(agent|node)-token`, copiesRound, comesBack},
	{inData + `server/tls/([\w-]+-ca\.(crt|key)|service\.key)`, copiesRound, comesBack},
	{inData + `server/tls/[\w-]+\.(crt|key)`, copiesRound, selfHeals},
	{inData + `server/(cred|etc)/.*`, copiesRound, comesBack},
	{inData + `server/version\.json`, metadataRound, mayNeedRemedy},
	{inData + `server/token`, "token", mayNeedRemedy},
	{inData + `server/db/snapshots/.*`, snapshotterRound, selfHeals},
	{inData + `server/db/state\.db-shm`, copiesRound, selfHeals},
	{inData + `server/db/state\.db-revision`, blobsRound, selfHeals},
	{inData + `server/db/state\.db-wal`, "SQLite's log", mayNeedRemedy},
	{inData + `server/db/state\.db`, "SQLite", mayNeedRemedy},
}

package originals

const (
	kubernetes   = "k8s.io/kubernetes"
	apiserver    = "k8s.io/apiserver"
	apimachinery = "k8s.io/apimachinery"
	cliRuntime   = "k8s.io/cli-runtime"
	openAPI      = "k8s.io/kube-openapi"
	containerd   = "github.com/containerd/containerd/v2"
	cniPlugins   = "github.com/containernetworking/plugins"
	coreDNS      = "github.com/coredns/coredns"
	kine         = "github.com/k3s-io/kine"
	etcd         = "go.etcd.io/etcd/server/v3"
	etcdAPI      = "go.etcd.io/etcd/api/v3"
	raft         = "go.etcd.io/raft/v3"
	bbolt        = "go.etcd.io/bbolt"
	helm         = "helm.sh/helm/v4"
	goBGP        = "github.com/osrg/gobgp/v4"
	yamux        = "github.com/hashicorp/yamux"
)

// originals holds, for each of skerry's files, what it relies on. For a new hash write "?", and the failure gives it.
var originals = map[string][]original{
	"pkg/upstream/tools/tools.go": {
		decl("k8s.io/kubectl", "pkg/cmd/cmd.go", "defaultConfigFlags", "049a776a"),
		decl("k8s.io/kubectl", "pkg/cmd/cmd.go", "NewDefaultKubectlCommand", "71b0d51a"),
	},
	"cmd/skerry-bgp/history.go": {
		decl(goBGP, "pkg/server/fsm.go", "fsmHandler.connectLoop", "f3d69057"),
		decl(goBGP, "pkg/server/fsm.go", "outgoingConnManager.run", "fd76bfd6"),
		decl(goBGP, "pkg/server/fsm.go", "fsmHandler.openconfirm", "e4499a3d"),
		decl(goBGP, "pkg/server/fsm.go", "fsm.sendNotification", "050c5a1a"),
		text(goBGP, "pkg/server/fsm.go", `"received notification"`),
		text(goBGP, "pkg/server/fsm.go", `"state changed"`),
		text(goBGP, "pkg/server/fsm.go", `"hold-timer-expired"`),
	},
	"cmd/coredns/serve.go": {decl(coreDNS, "coremain/run.go", "Run", "e3477e5a"), decl(coreDNS, "plugin/reload/reload.go", "hook", "191ae834")},
	"pkg/upstream/controlplane/connection.go": {
		decl(apiserver, "pkg/storage/storagebackend/factory/etcd3.go", "newETCD3Client", "3d55a614"),
		decl(apiserver, "pkg/storage/storagebackend/factory/etcd3.go", "newETCD3Storage", "683412ac"),
		decl(apiserver, "pkg/storage/etcd3/store.go", "New", "959dd56b"),
	},
	"pkg/upstream/controlplane/apiserver.go": {
		text(kubernetes, "pkg/controlplane/apiserver/server.go", "IdentityLeaseDurationSeconds = 3600"),
		decl(kubernetes, "cmd/kube-apiserver/app/server.go", "Run", "710fff8a"),
		decl(kubernetes, "cmd/kube-apiserver/app/server.go", "CreateServerChain", "7fd392ae"),
	},
	"pkg/upstream/controlplane/groups.go": {
		decl(apiserver, "pkg/server/genericapiserver.go", "GenericAPIServer.InstallAPIGroups", "a8e6b45b"),
		decl(kubernetes, "pkg/printers/tablegenerator.go", "HumanReadableGenerator", "ac75e74f"),
		decl(kubernetes, "pkg/printers/tablegenerator.go", "HumanReadableGenerator.GenerateTable", "acf9748b"),
	},
	"pkg/upstream/controlplane/roles.go": {
		decl(kubernetes, "pkg/registry/rbac/rest/storage_rbac.go", "RESTStorageProvider.PostStartHook", "e6ed8817"),
		decl(kubernetes, "pkg/registry/rbac/rest/storage_rbac.go", "PolicyData.EnsureRBACPolicy", "60d0936b"),
		decl(kubernetes, "pkg/registry/rbac/rest/storage_rbac.go", "primeAggregatedClusterRoles", "66651dda"),
		decl(kubernetes, "pkg/registry/rbac/rest/storage_rbac.go", "primeSplitClusterRoleBindings", "a218ccc9"),
	},
	"pkg/server/controllers/readiness.go": {
		text(kubernetes, "pkg/registry/rbac/rest/storage_rbac.go", `"rbac/bootstrap-roles"`),
		text(kubernetes, "pkg/registry/scheduling/rest/storage_scheduling.go", `"scheduling/bootstrap-system-priority-classes"`),
	},
	"pkg/upstream/controlplane/controlplane.go": {
		decl(kubernetes, "cmd/kube-apiserver/app/server.go", "NewAPIServerCommand", "2250f07b"),
	},
	"pkg/upstream/controlplane/stayready.go": {
		text(kubernetes, "pkg/volume/csi/csi_plugin.go", `"CSINode is not yet initialized"`),
		decl(kubernetes, "pkg/volume/csi/csi_plugin.go", "initializeCSINode", "142ca433"),
	},
	"pkg/upstream/controlplane/openapi.go": {
		decl(apiserver, "pkg/server/genericapiserver.go", "GenericAPIServer.PrepareRun", "6def226d"),
		decl(apiserver, "pkg/server/routes/openapi.go", "OpenAPI.InstallV2", "a399c61c"),
		decl(apiserver, "pkg/server/routes/openapi.go", "OpenAPI.InstallV3", "57dad595"),
		decl(openAPI, "pkg/builder/openapi.go", "newOpenAPI", "c539fee6"),
		decl(openAPI, "pkg/builder3/openapi.go", "newOpenAPI", "49bef897"),
	},
	"pkg/upstream/controlplane/clientcerts.go": {
		decl(kubernetes, "pkg/kubeapiserver/authenticator/config.go", "Config.New", "fd315b83"),
		decl(kubernetes, "pkg/kubeapiserver/options/authentication.go", "NewBuiltInAuthenticationOptions", "978eb6cd"),
		decl(apiserver, "pkg/authentication/request/x509/x509.go", "Authenticator.AuthenticateRequest", "171bf38f"),
		decl(apiserver, "pkg/authentication/request/x509/x509.go", "CommonNameUserConversion", "c22044a6"),
	},
	"pkg/upstream/controlplane/history.go": {
		decl(apiserver, "pkg/storage/cacher/watch_cache_history.go", "watchCacheHistory", "c44d0f9c"),
		decl(apiserver, "pkg/storage/cacher/watch_cache_history.go", "watchCacheHistory.updateCache", "2b46f7a8"),
		decl(apiserver, "pkg/storage/cacher/watch_cache_history.go", "watchCacheHistory.resizeCacheLocked", "ba42d176"),
		decl(apiserver, "pkg/storage/cacher/watch_cache_history.go", "watchCacheHistory.GetIntervalLocked", "84ee7a7a"),
		decl(apiserver, "pkg/storage/cacher/watch_cache.go", "watchCache.processEvent", "7e1ea670"),
	},
	"pkg/upstream/controlplane/revoked.go": {
		decl(apiserver, "pkg/authorization/authorizer/interfaces.go", "Authorizer", "88c714b4"),
	},
	"pkg/upstream/controlplane/typecheck.go": {
		decl(kubernetes, "cmd/kube-controller-manager/app/validatingadmissionpolicystatus.go",
			"newValidatingAdmissionPolicyStatusController", "8a0e73af"),
	},
	"pkg/diag/doctor/corefile.go": {
		text(coreDNS, "plugin/reload/reload.go", "Corefile parse failed"),
		text(coreDNS, "plugin/reload/reload.go", "but reload failed"),
	},
	"pkg/diag/doctor/workload.go": {
		text(kubernetes, "pkg/kubelet/kuberuntime/kuberuntime_sandbox.go", `"Failed to create sandbox for pod" , "pod"`),
	},
	"pkg/agent/kubelet/kubelet.go": {
		text(kubernetes, "pkg/cluster/ports/ports.go", "KubeletHealthzPort = 10248"),
	},
	"pkg/upstream/node/checkpoints.go": {
		text(kubernetes, "pkg/kubelet/allocation/allocation_manager.go", `"allocated_pods_state"`),
		text(kubernetes, "pkg/kubelet/kuberuntime/kuberuntime_manager.go", `"actuated_pods_state"`),
		text(kubernetes, "pkg/kubelet/cm/cpumanager/cpu_manager.go", `"cpu_manager_state"`),
		text(kubernetes, "pkg/kubelet/cm/memorymanager/memory_manager.go", `"memory_manager_state"`),
		text(kubernetes, "pkg/kubelet/cm/dra/manager.go", `"dra_manager_state"`),
		decl(kubernetes, "pkg/kubelet/allocation/state/checkpoint.go", "Checkpoint", "c842b9db"),
		decl(kubernetes, "pkg/kubelet/cm/cpumanager/state/checkpoint.go", "CPUManagerCheckpoint", "1a09f054"),
		decl(kubernetes, "pkg/kubelet/cm/memorymanager/state/checkpoint.go", "MemoryManagerCheckpoint", "a7981729"),
		decl(kubernetes, "pkg/kubelet/cm/dra/state/checkpoint.go", "Checkpoint", "8bf65275"),
	},
	"pkg/upstream/containerdstore/meta.go": {
		decl(containerd, "core/metadata/db.go", "(schemaVersion)", "9c124e1a"),
		decl(containerd, "core/metadata/buckets.go", "(bucketKeyVersion)", "d5c04ee8"),
		decl(containerd, "core/metadata/buckets.go", "getBlobsBucket", "ef348463"),
		decl(containerd, "core/metadata/buckets.go", "getSnapshotterBucket", "642a3800"),
		decl(containerd, "core/metadata/images.go", "writeImage", "383ad471"),
		decl(containerd, "core/metadata/content.go", "writeInfo", "d927098d"),
	},
	"pkg/upstream/containerdstore/layers.go": {
		decl(containerd, "core/snapshots/storage/bolt.go", "(bucketKeyStorageVersion)", "82099a5b"),
		decl(containerd, "core/snapshots/storage/bolt.go", "putUsage", "b557ff8a"),
		decl(containerd, "core/snapshots/storage/bolt.go", "encodeSize", "90006676"),
		decl(containerd, "core/snapshots/storage/bolt.go", "encodeID", "309d1023"),
		text(containerd, "plugins/snapshots/overlay/overlay.go", `"metadata.db"`),
		decl(containerd, "plugins/snapshots/overlay/overlay.go", "snapshotter.upperPath", "20372890"),
		text(containerd, "plugins/snapshots/native/native.go", `"metadata.db"`),
		decl(containerd, "plugins/snapshots/native/native.go", "snapshotter.getSnapshotDir", "ee03d457"),
	},
	"pkg/upstream/containerdstore/store.go": {
		text(containerd, "plugins/metadata/plugin.go", `"meta.db"`),
		text(containerd, "plugins/types.go", `"io.containerd.metadata.v1"`),
		text(containerd, "plugins/types.go", `"io.containerd.content.v1"`),
		text(containerd, "plugins/types.go", `"io.containerd.snapshotter.v1"`),
		text(containerd, "plugins/services/introspection/local.go", `"uuid"`),
		text(containerd, "plugins/content/local/store.go", `"ingest"`),
		decl(containerd, "plugins/content/local/store.go", "store.blobPath", "d5879f63"),
	},
	"pkg/upstream/containerdstore/images.go": {
		decl(containerd, "core/remotes/docker/resolver.go", "MaxManifestSize", "fd4fde2c"),
	},
	"pkg/upstream/containerdstore/bolt.go": {
		text(bbolt, "tx_check.go", `unreachable unfreed"`),
	},
	"pkg/upstream/storage/sqlite.go": {
		decl(kine, "pkg/drivers/sqlite/sqlite.go", "schema", "1d30ecc3"),
		decl(kine, "pkg/drivers/sqlite/sqlite.go", "NewVariant", "95d5447c"),
		decl(kine, "pkg/logstructured/sqllog/sql.go", "SQLLog.compactStart", "232f3602"),
		decl(kine, "pkg/server/types.go", "Backend", "3953ab36"),
	},
	"pkg/upstream/storage/sqlite_compaction.go": {
		decl(kine, "pkg/drivers/generic/tx.go", "Tx.Compact", "28759b84"),
		decl(kine, "pkg/logstructured/sqllog/sql.go", "SQLLog.compact", "27c4d5ed"),
	},
	"pkg/upstream/storage/ordered.go": {
		decl(kine, "pkg/logstructured/logstructured.go", "LogStructured.Watch", "65d7e5d7"),
		decl(kine, "pkg/logstructured/sqllog/sql.go", "SQLLog.startWatch", "8d7be82d"),
		decl(kine, "pkg/logstructured/sqllog/sql.go", "SQLLog.poll", "d1f88848"),
		decl(kine, "pkg/logstructured/sqllog/sql.go", "canSkipRevision", "0526c321"),
	},
	"pkg/upstream/storage/statements.go": {
		decl(kine, "pkg/logstructured/sqllog/sql.go", "RowsToEvents", "f76e672b"),
	},
	"pkg/upstream/storage/kine.go": {
		decl(kine, "pkg/logstructured/sqllog/sql.go", "SQLLog.List", "3ce14a33"),
	},
	"pkg/upstream/storage/etcd_files.go": {
		decl(etcd, "storage/datadir/datadir.go", "(memberDirSegment)", "58d260da"),
		decl(etcd, "etcdserver/api/snap/db.go", "Snapshotter.dbFilePath", "e190f14c"),
		decl(etcd, "storage/schema/cindex.go", "UnsafeReadConsistentIndex", "8565d49d"),
		decl(etcd, "storage/schema/membership.go", "membershipBackend.MustSaveMemberToBackend", "7b00a101"),
		decl(etcd, "storage/mvcc/kvstore_txn.go", "storeTxnWrite.put", "c65f1204"),
	},
	"pkg/upstream/storage/etcd_offline.go": {
		decl(etcdAPI, "etcdserverpb/raft_internal.pb.go", "InternalRaftRequest", "57d82ee2"),
	},
	"pkg/upstream/storage/etcd_member.go": {
		text(raft, "log.go", `"tocommit(`),
	},
	"pkg/upstream/helm/keeping.go": {
		decl(helm, "pkg/kube/interface.go", "Interface", "1d09c794"),
	},
	"pkg/upstream/helm/values.go": {
		decl(helm, "pkg/cli/values/options.go", "Options.MergeValues", "8791c58a"),
	},
	"pkg/prune/ref.go": {
		text(helm, "pkg/action/validate.go", `"meta.helm.sh/release-name"`),
	},
	"pkg/server/encryption/configuration.go": {
		decl(apiserver, "pkg/server/options/encryptionconfig/config.go", "computeEncryptionConfigHash", "7c1af504"),
	},
	"pkg/server/encryption/keys.go": {
		text(apiserver, "pkg/server/options/encryptionconfig/config.go", `"k8s:enc:aescbc:v1:"`),
		text(apiserver, "pkg/server/options/encryptionconfig/config.go", `"k8s:enc:secretbox:v1:"`),
		text(apiserver, "pkg/server/options/encryptionconfig/metrics/metrics.go", `"apiserver_id_hash" , "hash"`),
	},
	"pkg/server/manifests/parse.go": {
		text(apimachinery, "pkg/util/yaml/decoder.go", "document separator"),
		text(cliRuntime, "pkg/resource/visitor.go", `"error parsing`),
	},
	"pkg/server/manifests/put.go": {
		text(kubernetes, "pkg/registry/core/service/ipallocator/interfaces.go", "already allocated"),
		text(kubernetes, "pkg/registry/core/service/portallocator/allocator.go", "already allocated"),
		text(apimachinery, "pkg/api/validation/objectmeta.go", "is immutable"),
	},
	"pkg/network/firewall/proxy.go": {
		text(kubernetes, "pkg/proxy/nftables/proxier.go", `"nat-prerouting"`),
		decl(kubernetes, "pkg/proxy/nftables/proxier.go", "kubeProxyTable", "66e63261"),
		text(kubernetes, "pkg/proxy/iptables/proxier.go", `"KUBE-SERVICES"`),
		text(kubernetes, "pkg/proxy/iptables/proxier.go", `"KUBE-FORWARD"`),
		decl(kubernetes, "pkg/proxy/iptables/proxier.go", "iptablesJumpChains", "b9808446"),
	},
	"pkg/network/firewall/chains.go": {
		text(kubernetes, "pkg/kubelet/kubelet_network_linux.go", `"KUBE-IPTABLES-HINT"`),
	},
	"pkg/network/firewall/table.go": {
		decl(kubernetes, "pkg/kubelet/kubelet_network_linux.go", "Kubelet.syncIPTablesRules", "df8dae5b"),
	},
	"pkg/network/plan/plan.go": {
		decl(kubernetes, "pkg/proxy/apis/config/v1alpha1/defaults.go",
			"SetDefaults_KubeProxyConfiguration", "3ec3d2fb"),
	},
	"pkg/network/iptables/table.go": {
		text(cniPlugins, "plugins/meta/portmap/portmap_iptables.go", `"CNI-HOSTPORT-DNAT"`),
		text(cniPlugins, "plugins/meta/portmap/portmap_iptables.go", `"DN-"`),
	},
	"pkg/tunnel/frameconn.go": {
		decl(yamux, "const.go", "(typeData)", "bd7951a0"),
		decl(yamux, "const.go", "(headerSize)", "48ff0b10"),
		decl(yamux, "const.go", "header.encode", "7c6da9bd"),
		decl(yamux, "session.go", "Session.sendLoop", "bb5ddfc1"),
	},
	"pkg/localpath/gate.go": {
		decl(kubernetes, "pkg/kubelet/volumemanager/volume_manager.go",
			"desiredStateOfWorldPopulatorLoopSleepPeriod", "d3662e20"),
		decl(kubernetes, "pkg/kubelet/volumemanager/populator/desired_state_of_world_populator.go",
			"desiredStateOfWorldPopulator.getPVSpec", "5aa8a923"),
		decl(kubernetes, "pkg/kubelet/volumemanager/populator/desired_state_of_world_populator.go",
			"desiredStateOfWorldPopulator.processPodVolumes", "ebddc1f0"),
	},
}

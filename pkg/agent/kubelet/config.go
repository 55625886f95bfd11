package kubelet

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"skerry/pkg/agent/containerd"
	"skerry/pkg/agent/resolver"
	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/health"
)

// userPrefix marks the links to files that kubelet-arg names.
const userPrefix = "10-kubelet-arg-"

func (s Spec) configDir() string { return s.Dir.Agent("etc", "kubelet.conf.d") }

func (s Spec) defaultsFile() string { return s.Dir.Agent("etc", "kubelet.conf") }

// isConfigSource picks the arguments that would otherwise replace skerry's own configuration.
func isConfigSource(arg config.Arg) bool { return arg.Name == "config" || arg.Name == "config-dir" }

func (s Spec) writeConfig() error {
	if err := errors.Join(os.MkdirAll(s.configDir(), 0o755), os.MkdirAll(s.Dir.Agent("pod-manifests"), 0o700), s.linkUserConfig()); err != nil {
		return err
	}
	content, err := json.MarshalIndent(s.defaults(), "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(s.defaultsFile(), content, 0o600)
}

func (s Spec) defaults() kubeletconfig.KubeletConfiguration {
	defaults := kubeletconfig.KubeletConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: kubeletconfig.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"},
		Authentication: kubeletconfig.KubeletAuthentication{
			Anonymous: kubeletconfig.KubeletAnonymousAuthentication{Enabled: new(false)},
			Webhook:   kubeletconfig.KubeletWebhookAuthentication{Enabled: new(true)},
			X509:      kubeletconfig.KubeletX509Authentication{ClientCAFile: s.ClientCA},
		},
		Authorization:     kubeletconfig.KubeletAuthorization{Mode: kubeletconfig.KubeletAuthorizationModeWebhook},
		TLSCertFile:       s.ServingCert,
		TLSPrivateKeyFile: s.ServingKey,

		ClusterDomain:            s.Domain,
		ResolverConfig:           new(resolver.File),
		ContainerRuntimeEndpoint: "unix://" + s.Runtime.Runtime,
		StaticPodPath:            s.Dir.Agent("pod-manifests"),
		CgroupDriver:             "cgroupfs",
		ProtectKernelDefaults:    s.Node.ProtectKernelDefaults,
		MakeIPTablesUtilChains:   new(!s.NFTables),
		// Small machines: swap and cgroup v1 are common, and a tenth of the disk is too much to spare.
		FailSwapOn:             new(false),
		FailCgroupV1:           new(false),
		SerializeImagePulls:    new(false),
		EvictionHard:           map[string]string{"imagefs.available": "5%", "nodefs.available": "5%"},
		EvictionMinimumReclaim: map[string]string{"imagefs.available": "10%", "nodefs.available": "10%"},
	}
	if !s.userReserves() {
		defaults.KubeReserved, defaults.SystemReserved = s.Memory.reserves(s.OnServer)
	}
	for _, addr := range s.DNS {
		defaults.ClusterDNS = append(defaults.ClusterDNS, addr.String())
	}
	if s.Runtime.Images != "" {
		defaults.ImageServiceEndpoint = "unix://" + s.Runtime.Images
	}
	if s.Bind.IsValid() {
		defaults.Address = s.Bind.String()
	}
	if containerd.SystemdCgroups() {
		defaults.CgroupDriver = "systemd"
	}
	return defaults
}

func (s Spec) linkUserConfig() error {
	entries, err := os.ReadDir(s.configDir())
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), userPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(s.configDir(), entry.Name())))
		}
	}
	for _, arg := range s.Node.KubeletArgs {
		if !isConfigSource(arg) {
			continue
		}
		if _, statErr := os.Stat(arg.Value); statErr != nil || !filepath.IsAbs(arg.Value) {
			return health.New("argument-rejected", "kubelet-arg %s names %s, which is not the absolute path of a file", arg.Name, arg.Value).
				Fix("correct the path")
		}
		if arg.Name == "config" {
			err = errors.Join(err, atomicfile.Symlink(arg.Value, filepath.Join(s.configDir(), userPrefix+"0.conf")))
			continue
		}
		files, readErr := os.ReadDir(arg.Value)
		for _, file := range files {
			readErr = errors.Join(readErr,
				atomicfile.Symlink(filepath.Join(arg.Value, file.Name()), filepath.Join(s.configDir(), userPrefix+"1-"+file.Name())))
		}
		err = errors.Join(err, readErr)
	}
	return err
}

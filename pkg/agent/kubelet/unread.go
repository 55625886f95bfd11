package kubelet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"skerry/pkg/config"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/ignored"
	"skerry/pkg/upstream/podrefs"
)

// The rest of a parser's message may quote a value.
var (
	unknownField  = regexp.MustCompile(`unknown field "[\w.-]{1,80}"`)
	mistakesPlace = regexp.MustCompile(`line \d+|field [\w.]{1,200} of type [\w.\[\]]+`)
)

// ConfigFiles returns the user's additions to the kubelet's configuration, and the files among them that it skips.
func ConfigFiles(dir datadir.Dir, node config.Node) (read, skipped []string) {
	paths := ignored.Where(ignored.Walk(Spec{Dir: dir}.configDir()), func(path string) bool {
		return !strings.HasPrefix(filepath.Base(path), userPrefix)
	})
	for _, arg := range node.KubeletArgs {
		if arg.Name == "config" {
			read = append(read, arg.Value)
		} else if isConfigSource(arg) {
			paths = append(paths, ignored.List(arg.Value)...)
		}
	}
	for _, path := range paths {
		if filepath.Ext(path) == ".conf" {
			read = append(read, path)
		} else if !slices.Contains(read, path) {
			skipped = append(skipped, path)
		}
	}
	return read, skipped
}

// UnreadFiles reports the drop-ins, fields and static pods that the kubelet passes over.
func UnreadFiles(dir datadir.Dir, node config.Node) []health.Problem {
	read, skipped := ConfigFiles(dir, node)
	problems := ignored.Files(skipped, "a drop-in for the kubelet is named *.conf", "rename it, and restart skerry")
	for _, path := range read {
		content, _ := ignored.Read(path)
		problems = append(problems, unknownFields(path, content, &kubeletconfig.KubeletConfiguration{})...)
	}
	var others []string
	for _, path := range ignored.List(dir.Agent("pod-manifests")) {
		content, _ := ignored.Read(path)
		place := mistakesPlace.FindString(fmt.Sprint(yaml.Unmarshal(content, &corev1.Pod{})))
		switch documents, isPod := countDocuments(content); {
		case place != "":
			problems = append(problems, health.New(ignored.FileCode, "%s: the kubelet cannot read this static pod: see %s", path, place).
				Fix("correct its indentation, or the type of that value"))
		case !isPod:
			others = append(others, path)
		case documents > 1:
			problems = append(problems, health.New(ignored.FileCode, "%s: the kubelet takes only the first object", path).
				Fix("give each Pod a file, and put other objects in a server's manifests directory"))
		default:
			pod := &corev1.Pod{}
			if problems = append(problems, unknownFields(path, content, pod)...); needsAPI(pod) {
				problems = append(problems, health.New(ignored.FileCode,
					"%s: the kubelet runs no static pod that names a Secret, a ConfigMap, a claim or a ServiceAccount", path).
					Fix("put it in a server's manifests directory, or give it files of the host"))
			}
		}
	}
	return append(problems, ignored.Files(others,
		"a static pod is a file with one valid object of kind Pod, in no subdirectory",
		"correct it, or put other objects in a server's manifests directory")...)
}

func needsAPI(pod *corev1.Pod) bool {
	secrets, configMaps := podrefs.Of(pod)
	return len(secrets)+len(configMaps) > 0 || pod.Spec.ServiceAccountName != "" ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
}

func unknownFields(path string, content []byte, into any) []health.Problem {
	if err := yaml.UnmarshalStrict(content, into); err != nil {
		if field := unknownField.FindString(err.Error()); field != "" {
			return []health.Problem{health.New(ignored.FieldCode, "%s: the kubelet ignores the %s", path, field).
				Fix("check its spelling and indentation")}
		}
	}
	return nil
}

// countDocuments counts those that are not empty, and reports whether the first is a Pod.
func countDocuments(content []byte) (count int, isPod bool) {
	var pod corev1.Pod
	isPod = yaml.Unmarshal(content, &pod) == nil && pod.APIVersion == "v1" && pod.Kind == "Pod" && pod.Name != ""
	for decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(content)); ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return count, isPod
		} else if err != nil {
			return count + 1, isPod
		} else if document != nil {
			count++
		}
	}
}

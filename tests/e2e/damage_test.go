package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/lab"
)

// harm is one way to damage a file.
type harm struct {
	name    string
	inflict func(path string, size int64) error
}

var (
	emptying = harm{"emptied", func(path string, _ int64) error { return os.Truncate(path, 0) }}
	halving  = harm{"halved", func(path string, size int64) error { return os.Truncate(path, size/2) }}
	removal  = harm{"removed", func(path string, _ int64) error { return os.Remove(path) }}
)

// damageConfig turns on what makes skerry keep more files.
const damageConfig = "disable: traefik,metrics-server\nsecrets-encryption: true\n"

// damageSite is a cluster on whose every node a pod serves, with a file in a volume.
type damageSite struct {
	*lab.Cluster
	ns       *lab.Namespace
	services map[string]lab.Addrs
	// rounds counts them, to name the pods.
	rounds int
}

func startDamageSite(t *testing.T, config string, agents ...string) *damageSite {
	l := lab.New(t)
	lan := l.LAN(t, "192.168.1.0/24")
	host := func(name string) *lab.Host {
		h := l.Host(t, name, lan)
		h.WriteFile(t, "/etc/skerry/registries.yaml", "mirrors: {lab.test: {endpoint: ['http://127.0.0.1:5000']}}")
		return h
	}
	s := &damageSite{services: map[string]lab.Addrs{}}
	s.Cluster = lab.StartServer(t, host("server"), lab.Options{Config: damageConfig + config})
	for _, name := range agents {
		s.Join(t, host(name), lab.Options{})
	}
	s.WaitReady(t)
	s.ns = s.Namespace(t)
	for _, node := range s.Nodes {
		s.startKeeper(t, node)
	}
	for _, node := range s.Nodes {
		succeed(s.ns.WaitPod(t, "on-"+node.Name).Exec("sh", "-c", "echo precious >/volume/file"))(t)
	}
	s.mustServe(t)
	return s
}

func (s *damageSite) startKeeper(t *testing.T, node *lab.Node) {
	name := "on-" + node.Name
	succeed(s.Server.ExecInput(claim(name, "accessModes: [ReadWriteOnce]"),
		"skerry", "kubectl", "apply", "--namespace", s.ns.Name, "-f", "-"))(t)
	s.services[name] = lab.ParseAddrs(s.ns.Service(t, name, corev1.ServiceTypeClusterIP, 80).Spec.ClusterIP)
	s.ns.StartPod(t, name, nil, func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node.Name}
		pod.Spec.Volumes = []corev1.Volume{{Name: "volume", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
		}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "volume", MountPath: "/volume"}}
	})
}

// mustServe has a new pod call each old one by its name, and reads their volumes.
func (s *damageSite) mustServe(t *testing.T) {
	t.Helper()
	s.WaitAPI(t)
	s.rounds++
	caller := fmt.Sprint("caller-", s.rounds)
	s.ns.StartPod(t, caller, s.Nodes[len(s.Nodes)-1])
	for _, addrs := range s.services {
		lab.Reach(t, s.Server, "tcp", addrs.At(80))
	}
	pod := s.ns.WaitPod(t, caller)
	for name := range s.services {
		if answer := lab.Reach(t, pod, "tcp", name+":80"); answer.Server != name {
			t.Errorf("%s answers for %s", answer.Server, name)
		}
		lab.Eventually(t, "the volume of "+name, func() error {
			content, err := s.ns.WaitPod(t, name).Exec("cat", "/volume/file")
			return errors.Join(err, lab.Expect(content == "precious\n", "its file holds %q", content))
		})
	}
	if err := s.CoreV1().Pods(s.ns.Name).Delete(t.Context(), caller, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
}

// onDisk is a file or a link of a node, and its row of the table.
type onDisk struct {
	keptFile
	node *lab.Node
	path string
	info fs.FileInfo
}

func hostRoot(node *lab.Node) string { return fmt.Sprintf("/proc/%d/root", node.InitPID()) }

// fingerprint follows no link.
func (f onDisk) fingerprint() (string, error) {
	if !f.info.Mode().IsRegular() {
		return os.Readlink(hostRoot(f.node) + f.path)
	}
	content, err := os.ReadFile(hostRoot(f.node) + f.path)
	return fmt.Sprintf("%x", sha256.Sum256(content)), err
}

// files lists all that is on the disks of nodes that run nothing. Each file must have a row.
func (s *damageSite) files(t *testing.T) (found []onDisk) {
	var patterns []*regexp.Regexp
	for _, row := range keptFiles {
		patterns = append(patterns, regexp.MustCompile("^(?:"+row.pattern+")$"))
	}
	for _, node := range s.Nodes {
		for _, top := range []string{"/etc/skerry", "/var/lib", "/var/log/pods", "/var/log/containers"} {
			err := filepath.Walk(hostRoot(node)+top, func(path string, info fs.FileInfo, err error) error {
				if err != nil || !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeSymlink {
					return err
				}
				path = strings.TrimPrefix(path, hostRoot(node))
				if row := slices.IndexFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(path) }); row >= 0 {
					found = append(found, onDisk{keptFiles[row], node, path, info})
				} else if !unfinishedWrite.MatchString(info.Name()) {
					t.Errorf("%s has %s, which is not in the table of damage", node.Name, path)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	return found
}

// unfinishedWrite matches the temporary file that a power cut may leave beside the real one.
var unfinishedWrite = regexp.MustCompile(`^\..*\d+$`)

// survive cuts the power, damages the files of the rounds, and starts the nodes again.
func (s *damageSite) survive(t *testing.T, h harm, rounds ...damageRound) {
	if slices.ContainsFunc(keptFiles, func(row keptFile) bool {
		return row.cure == mayNeedRemedy && slices.Contains(rounds, row.round)
	}) {
		s.Server.Run(t, "skerry snapshot save")
	}
	for _, node := range s.Nodes {
		node.Reboot(t)
	}
	damaged := slices.DeleteFunc(s.files(t), func(f onDisk) bool {
		return !slices.Contains(rounds, f.round) || !f.info.Mode().IsRegular() && h.name != removal.name
	})
	if len(damaged) == 0 {
		t.Fatalf("no file belongs to %q", rounds)
	}
	before := map[int]string{}
	for i, f := range damaged {
		if f.cure == comesBack {
			before[i] = succeed(f.fingerprint())(t)
		}
		if err := h.inflict(hostRoot(f.node)+f.path, f.info.Size()); err != nil {
			t.Fatal(err)
		}
	}
	t.Logf("%s %d files", h.name, len(damaged))
	for _, node := range s.Nodes {
		node.Up(t)
	}
	for _, node := range s.Nodes {
		s.followRemedies(t, node, damaged)
	}
	s.mustServe(t)
	for _, i := range slices.Sorted(maps.Keys(before)) {
		if now, err := damaged[i].fingerprint(); now != before[i] {
			t.Errorf("%s on %s is not as it was: %v", damaged[i].path, damaged[i].node.Name, err)
		}
	}
}

var firstCommand = regexp.MustCompile("`([^`]+)`")

// followRemedies waits until a node is ready. If it exits, its error has to name a damaged file
// that may need a remedy, and the first command in the error has to cure it.
func (s *damageSite) followRemedies(t *testing.T, node *lab.Node, damaged []onDisk) {
	t.Helper()
	lab.Eventually(t, node.Name+" to be ready or to exit", func() error {
		out := node.Skerry.Output()
		return lab.Expect(strings.Contains(out, "is ready") || !node.Skerry.Running(), "it printed:\n%s", out)
	})
	if node.Skerry.Running() {
		return
	}
	_, message, _ := strings.Cut(node.Skerry.Output(), "\nerror: ")
	if message == "" {
		message = node.Skerry.Output()
	}
	command := firstCommand.FindStringSubmatch(message)
	if command == nil || !slices.ContainsFunc(damaged, func(f onDisk) bool {
		return f.node == node && f.cure == mayNeedRemedy && strings.Contains(message, f.path)
	}) {
		t.Fatalf("%s should heal, or name the file and a command:\n%s", node.Name, node.Skerry.Output())
	}
	t.Logf("%s says: %s", node.Name, message)
	node.Run(t, command[1])
	node.Up(t)
	node.WaitStarted(t)
}

// The short form of TestRecoveryFromDamageToEachFile. It also finds a file that the table lacks.
func TestDamagedFilesHeal(t *testing.T) {
	t.Parallel()
	s := startDamageSite(t, "")
	step(t, "while it runs", s.healsWhileRunning)
	step(t, "after a power cut", func(t *testing.T) { s.survive(t, halving, copiesRound) })
	step(t, "under running pods", s.healsUnderRunningPods)
}

func (s *damageSite) healsWhileRunning(t *testing.T) {
	// A program cannot be written while it runs, as runc does now and then.
	s.Server.Run(t, "cd "+lab.DataDir+"/data; until truncate -s 0 current/runc; do sleep 0.1; done; rm current/bridge cni/loopback")
	s.Server.Skerry.WaitFor(t, "/runc is damaged")
	lab.Eventually(t, "the programs to be back", func() error {
		_, err := s.Server.Exec("sh", "-ec", "cd "+lab.DataDir+"/data; test -s current/runc -a -s cni/bridge -a -s cni/loopback")
		return err
	})
}

// A container that containerd has forgotten must not run on beside its successor, on one volume.
func (s *damageSite) healsUnderRunningPods(t *testing.T) {
	const leases = "/run/skerry/cni/cbr0/"
	pod := s.ns.WaitPod(t, "on-server")
	old := s.Server.Enter(t, pod.Name).PID
	s.Server.Skerry.Stop(t)
	s.Server.Run(t, "rm "+leases+pod.Status.PodIP+"; : >"+lab.DataDir+"/agent/containerd/io.containerd.metadata.v1.bolt/meta.db")
	s.Server.Up(t)
	s.Server.WaitStarted(t)
	mustMention(t, s.Server.Skerry.Output(), leases+pod.Status.PodIP+" is damaged", `meta\.db is damaged`)
	if _, runs := s.Server.Processes()[old]; runs {
		t.Error("the forgotten container still runs")
	}
	s.Server.Run(t, "test ! -e "+leases+pod.Status.PodIP)
	s.mustServe(t)
}

func TestRecoveryFromDamageToEachFile(t *testing.T) {
	longRecoveryTest(t)
	s := startDamageSite(t, "flannel-backend: wireguard-native", "agent")
	var rounds []damageRound
	for _, row := range keptFiles {
		if row.cure != notSkerrys && !slices.Contains(rounds, row.round) {
			rounds = append(rounds, row.round)
		}
	}
	s.surviveEach(t, rounds)
}

func (s *damageSite) surviveEach(t *testing.T, rounds []damageRound) {
	for _, h := range []harm{halving, emptying, removal} {
		for _, r := range rounds {
			step(t, string(r)+" "+h.name, func(t *testing.T) { s.survive(t, h, r) })
		}
	}
}

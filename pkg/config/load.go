package config

import (
	"crypto/sha256"
	"errors"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"

	"skerry/pkg/health"
)

// Input is all that a configuration is made from. Load reads the files, and nothing else, from
// the host.
type Input struct {
	// Role is the command's. If it is empty, the role key decides.
	Role Role
	// File is the value of --config.
	File string
	// Flags holds the values given on the command line, by key.
	Flags  map[string][]string
	Getenv func(name string) string
	// Environ, if it is given, is searched for misspelt variables.
	Environ  []string
	Hostname string
	// IPv6Only says that the host has no IPv4 address but loopback.
	IPv6Only bool
	// LastRun tells what the node in a data directory last ran as. It may be nil.
	LastRun func(dataDir string, role Role) LastRun
	// WasServer says that the machine has run as a server, which decides the role of a file that has server.
	WasServer bool
	// FlagNames lists the flags of an upstream component, such as "kubelet". If it is nil, the
	// names in pass-through arguments are not checked.
	FlagNames func(component string) []string
}

// LastRun is what a node keeps from one run to the next, unless its configuration says otherwise.
type LastRun struct {
	NodeName string
	// PodRange is the first of a server's cluster. Its family is the default.
	PodRange netip.Prefix
	// SettingsFile may hold cluster-wide keys that a restore has brought back. Every other source beats it.
	SettingsFile string
}

// Result is a configuration and what a user may want to know about it.
type Result struct {
	Config   Config
	Settings []Setting
	Files    []string // those that were read
	Warnings []health.Problem

	// The input itself is not here, since a Result may be printed.
	mainFile string
	written  map[*key][sha256.Size]byte
	reload   func() (Result, error)
}

// loader carries one Load from the user's input to the Config.
type loader struct {
	report
	in      Input
	sources sources
	config  Config
	lastRun LastRun
	refused map[string]bool           // keys with a bad value; checks that rest on one are skipped
	places  map[string][]recordPlaces // of the records of each key that has some
}

// Load reads and checks the configuration. Its error is an Errors with every problem found; the
// Result then holds only the warnings.
func Load(in Input) (Result, error) {
	l := &loader{in: in, refused: map[string]bool{}}
	l.sources = gather(in, &l.report)
	return l.finish()
}

func (l *loader) finish() (Result, error) {
	complete := len(l.errors) == 0
	l.places = map[string][]recordPlaces{}
	l.apply(keysByName["strict-config"])
	l.decideRole()
	for _, e := range l.sources.unknown {
		l.failIfStrict(e.at, unknownKey(e.name, l.config.Role))
	}
	for _, k := range clusterKeys {
		if _, given := l.sources.byKey[k]; given && k.suits(l.config.Role) {
			l.config.Control.ClusterKeys = append(l.config.Control.ClusterKeys, k.name)
		}
	}
	if l.apply(keysByName["data-dir"]); l.in.LastRun != nil {
		l.lastRun = l.in.LastRun(l.config.DataDir, l.config.Role)
		l.addRestored(l.lastRun.SettingsFile)
	}
	for _, k := range keys {
		switch {
		case k.name == "role" || k.name == "strict-config" || k.name == "data-dir":
		case k.suits(l.config.Role):
			l.apply(k)
		default:
			l.rejectServerKey(k)
		}
	}
	l.checkNode(complete)
	l.checkRuntime()
	if l.config.Role == RoleServer {
		l.checkControl()
		l.checkDatastore()
		l.checkCluster()
		l.checkGates()
	}
	l.checkBGPPeers()
	l.checkArgs()
	l.checkUnused()
	l.checkVariables()

	result := Result{Warnings: located(l.warnings)}
	if len(l.errors) > 0 {
		return result, Errors(located(l.errors))
	}
	result.Config, result.Settings, result.Files = l.config, l.settings(), l.sources.files
	in := l.in
	result.mainFile, _ = in.file()
	result.written, result.reload = l.sources.digests(), func() (Result, error) { return Load(in) }
	return result, nil
}

// DataDirOnly finds the data directory for commands, such as kubectl, that must work whatever else
// is wrong with the configuration, and also for a user who may not read it.
func DataDirOnly(getenv func(name string) string) string {
	l := &loader{refused: map[string]bool{}, config: Config{DataDir: DefaultDataDir}}
	l.sources = gather(Input{Getenv: getenv}, &l.report)
	l.apply(keysByName["data-dir"])
	return l.config.DataDir
}

func (l *loader) items(name string) []item { return l.sources.byKey[keysByName[name]].items }

func (l *loader) isSet(name string) bool { return len(l.items(name)) > 0 }

// where returns the place of the first of the keys that the user set.
func (l *loader) where(names ...string) origin {
	for _, name := range names {
		if l.isSet(name) {
			return l.sources.byKey[keysByName[name]].at
		}
	}
	return origin{}
}

func (l *loader) failIfStrict(at origin, p health.Problem) {
	if l.config.Strict {
		l.fail(at, p)
		return
	}
	p.Cause += ", which is ignored"
	p.Remedy, _, _ = strings.Cut(p.Remedy, ", or set strict-config")
	l.warn(at, p)
}

func (l *loader) decideRole() {
	l.apply(keysByName["role"])
	stated := l.config.Role
	switch {
	case l.in.Role != "":
		l.config.Role = l.in.Role
		if stated != "" && stated != l.in.Role {
			l.fail(l.where("role"), health.New(codeRole, "role is %s, but this is checked or started as %s", stated, l.in.Role).
				Fix("run skerry %s, or change role", stated))
		}
	case stated != "":
	case l.isSet("server") && !l.in.WasServer:
		l.config.Role = RoleAgent
		l.fail(l.where("server"), health.New(codeRole, "server is set, but no role is").
			Fix("add role: agent or role: server to the file, or pass --role"))
	default:
		l.config.Role = RoleServer
	}
}

func (l *loader) rejectServerKey(k *key) {
	at := l.where(k.name)
	// One environment often serves the installation of both roles.
	if at.source == "" || strings.HasPrefix(at.source, "$") {
		return
	}
	l.failIfStrict(at, health.New(codeRole, "%s is a server's key, and this is an agent", k.name).
		Fix("set it on the server, and remove it here"))
}

// maxItems bounds a list, whose items are compared with each other.
const maxItems = 1000

// apply parses the key's default, or the values that the user gave it.
func (l *loader) apply(k *key) {
	items := l.items(k.name)
	if k.fallback != "" {
		items = append([]item{{text: k.fallback}}, items...)
	}
	if len(items) > maxItems {
		l.refused[k.name] = true
		l.fail(l.where(k.name), health.New(codeValue, "%s has %d items", k.name, len(items)).Fix("give it at most %d", maxItems))
		return
	}
	for _, it := range items {
		if k.value.read != nil {
			k.value.read(l, k, it)
			continue
		}
		err := checkCharacters(it.text)
		if err == nil {
			err = k.value.set(&l.config, it.text)
		}
		if err == nil {
			continue
		}
		if lack := k.value.lack; errors.Is(err, errLacking) && lack.idle {
			l.warn(it.at, health.New(codeUnused, "%s has no effect: %s", k.name, lack.reason).Fix("%s", lack.instead))
			return
		}
		l.refused[k.name] = true
		if errors.Is(err, errLacking) {
			l.fail(it.at, health.New(codeLacking, "%s cannot be honoured: %s", k.name, k.value.lack.reason).Fix("%s", k.value.lack.instead))
			return
		}
		shown := quote(it.text)
		if k.secret {
			shown = Masked
		}
		l.fail(it.at, health.New(codeValue, "%s cannot be %s", k.name, shown).Fix("%v", err))
	}
}

// checkCharacters refuses what no key takes, and what would break a line in a file or a command.
func checkCharacters(text string) error {
	first, _ := utf8.DecodeRuneInString(text)
	switch {
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("write the value on one line, without control characters; several values go in a list")
	case strings.ContainsRune(text, utf8.RuneError):
		return errors.New("save the file as UTF-8")
	case strings.ContainsRune("“”„‘’", first):
		return errors.New("replace the typographic quotes with plain ones")
	}
	return nil
}

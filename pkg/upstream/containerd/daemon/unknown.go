package daemon

import (
	"fmt"
	"strings"

	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"github.com/sirupsen/logrus"
)

// UnknownKey is a key in containerd's configuration that it passes over. One of File and Plugin is set.
type UnknownKey struct{ File, Plugin, Key string }

// OnUnknownKey has the daemon of this process tell of each such key. It only logs them otherwise.
func OnUnknownKey(tell func(UnknownKey)) { logrus.AddHook(unknownKeyHook(tell)) }

type unknownKeyHook func(UnknownKey)

func (unknownKeyHook) Levels() []logrus.Level { return []logrus.Level{logrus.WarnLevel} }

func (tell unknownKeyHook) Fire(entry *logrus.Entry) error {
	if strings.HasPrefix(entry.Message, "Ignoring unknown key in TOML") {
		file, _ := entry.Data["file"].(string)
		id, _ := entry.Data["plugin"].(string)
		tell(UnknownKey{File: file, Plugin: id, Key: strings.ReplaceAll(fmt.Sprint(entry.Data["key"]), " ", ".")})
	}
	return nil
}

// Plugins returns the IDs of those that are built in. containerd says nothing about a table for another.
func Plugins() (ids []string) {
	for _, registration := range registry.Graph(func(*plugin.Registration) bool { return false }) {
		ids = append(ids, registration.URI())
	}
	return ids
}

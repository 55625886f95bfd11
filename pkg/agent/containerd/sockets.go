package containerd

import (
	"cmp"

	"skerry/pkg/atomicfile"
	"skerry/pkg/config"
	"skerry/pkg/datadir"
)

const socketsFile = datadir.RunDir + "/runtime.json"

// Sockets are the paths at which a node's container runtime answers.
type Sockets struct {
	Runtime string `json:"runtime"`
	// Images is empty where the runtime serves images too.
	Images string `json:"images,omitempty"`
}

// SocketsOf returns the sockets that a configuration leads to.
func SocketsOf(r config.Runtime) Sockets {
	return Sockets{Runtime: cmp.Or(r.Socket, datadir.ContainerdSocket), Images: r.ImageSocket}
}

// Publish leaves the sockets for the tools, which cannot know the flags that skerry was given.
func (s Sockets) Publish() error { return atomicfile.WriteJSON(socketsFile, s) }

// PublishedSockets returns those of the node that runs here, or else the defaults.
func PublishedSockets() Sockets {
	if s, err := atomicfile.ReadJSON[Sockets](socketsFile); err == nil {
		return s
	}
	return SocketsOf(config.Runtime{})
}

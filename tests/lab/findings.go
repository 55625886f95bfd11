package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// silenceLimit is how long a probe may fail before some node's doctor must know of trouble.
const silenceLimit = 30 * time.Second

// offline is the one finding that every lab has unless it disables Traefik, whose chart is on the internet.
const offline = "the HelmChart kube-system/traefik is ChartUnavailable"

// Findings returns what doctor finds on the host, each as its code and cause.
func (h *Host) Findings() (findings []string, err error) {
	out, err := h.Exec("sh", "-c", "skerry doctor -o json || [ $? = 2 ]")
	if problem := "does not answer on"; err != nil && strings.Contains(out+err.Error(), problem) {
		return []string{"not-answering: skerry " + problem + " its socket"}, nil
	}
	var report struct {
		Findings []struct{ Code, Cause string }
	}
	if err == nil {
		err = json.Unmarshal([]byte(out), &report)
	}
	for _, finding := range report.Findings {
		if finding.Cause != offline {
			findings = append(findings, finding.Code+": "+finding.Cause)
		}
	}
	return findings, err
}

// WaitHealthy waits until doctor finds nothing on any node.
func (c *Cluster) WaitHealthy(t T) {
	t.Helper()
	for _, node := range c.Nodes {
		Eventually(t, "doctor to find nothing on "+node.Name, func() error {
			findings, err := node.Findings()
			return errors.Join(err, Expect(len(findings) == 0, "it finds %q", findings))
		})
	}
}

// Probe is Eventually for something that a user would notice, such as a connection that from makes. Once that has
// failed for 30 s, the test also fails unless some node's doctor has a finding.
func Probe(t T, from Asker, what string, condition func() error) {
	t.Helper()
	started, explained := time.Now(), false
	Eventually(t, what, func() error {
		err := condition()
		if err == nil || explained || time.Since(started) < silenceLimit {
			return err
		}
		// Trouble that ended while doctor looked need not have been found.
		if explained = explains(t, from); !explained {
			if err = condition(); err != nil {
				return fmt.Errorf("%w: no node's doctor has a finding after %s of: %w", ErrHopeless, silenceLimit, err)
			}
		}
		return err
	})
}

// explains is also true where there is no cluster, or a node that cannot be asked.
func explains(t T, from Asker) bool {
	inLab, ok := from.(interface{ site() *Lab })
	if !ok {
		return true
	}
	var nodes []*Node
	l := inLab.site()
	l.update(func() {
		for _, cluster := range l.clusters {
			nodes = append(nodes, cluster.Nodes...)
		}
	})
	return len(nodes) == 0 || slices.ContainsFunc(nodes, func(node *Node) bool {
		findings, err := node.Findings()
		t.Logf("doctor on %s finds %q (%v)", node.Name, findings, err)
		return len(findings) > 0 || err != nil
	})
}

func (h *Host) site() *Lab  { return h.lab }
func (p *Pod) site() *Lab   { return p.cluster.Server.lab }
func (i Inside) site() *Lab { return i.lab }

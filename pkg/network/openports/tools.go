package openports

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"skerry/pkg/health"
)

// tool is the command that manages a firewall.
type tool string

const (
	ufw       tool = "ufw"
	firewalld tool = "firewall-cmd"

	trustedZone  = "trusted"
	commandLimit = time.Minute
)

func (t tool) installed() bool {
	_, err := exec.LookPath(string(t))
	return err == nil
}

func (t tool) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, string(t), args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	output, err := cmd.CombinedOutput()
	text := strings.TrimSpace(string(output))
	if err != nil {
		return "", fmt.Errorf("`%s %s`: %w: %.200q", t, health.Shell(args...), err, text)
	}
	return text, nil
}

// zoneOf returns the one in which firewalld judges what arrives on a device.
func zoneOf(ctx context.Context, device string) (string, error) {
	if zone, err := firewalld.run(ctx, "--get-zone-of-interface="+device); err == nil {
		return zone, nil
	}
	return firewalld.run(ctx, "--get-default-zone")
}

// opening is one rule. Its JSON form is a stored format.
type opening struct {
	Tool tool   `json:"tool"`
	Zone string `json:"zone,omitempty"`
	Rule string `json:"rule"`
}

// isTheAdmins reports whether the firewall has the rule already. ufw would replace a denial of the same port with it.
func (o opening) isTheAdmins(ctx context.Context) (bool, error) {
	if o.Tool == ufw {
		return ufwHas(ctx, `\w+ (log\S* )?`+regexp.QuoteMeta(o.Rule)+`( comment .*)?`)
	}
	for _, scope := range [][]string{{"--permanent"}, nil} {
		_, err := firewalld.run(ctx, append(scope, "--zone="+o.Zone, "--query-"+o.Rule)...)
		if exit, answered := errors.AsType[*exec.ExitError](err); !answered || exit.ExitCode() != 1 {
			return err == nil, err
		}
	}
	return false, nil
}

func ufwHas(ctx context.Context, pattern string) (bool, error) {
	added, err := ufw.run(ctx, "show", "added")
	return regexp.MustCompile(`(?m)^ufw ` + pattern + `$`).MatchString(added), err
}

var forOneNode = regexp.MustCompile(`^from .* port (\d+) proto (\w+)$`)

// add puts a node's rule last, behind the admin's bans, unless the port is denied to all: that means to all others.
func (o opening) add(ctx context.Context) error {
	if o.Tool != ufw {
		return o.inFirewalld(ctx, "--add-")
	}
	command := "allow " + o.Rule + " comment skerry"
	if port := forOneNode.FindStringSubmatch(o.Rule); port != nil {
		denied, err := ufwHas(ctx, `(deny|reject) (log\S* )?`+port[1]+`(/`+port[2]+`)?( comment .*)?`)
		if err != nil {
			return err
		} else if denied {
			command = "prepend " + command
		}
	}
	_, err := ufw.run(ctx, strings.Fields(command)...)
	return err
}

func (o opening) remove(ctx context.Context) error {
	switch {
	case !o.Tool.installed():
		return nil
	case o.Tool == ufw:
		// An admin who adds the same rule takes the comment off, and it is then theirs.
		ours, err := ufwHas(ctx, "allow "+regexp.QuoteMeta(o.Rule)+" comment '?skerry'?")
		if ours {
			_, err = ufw.run(ctx, strings.Fields("delete allow "+o.Rule)...)
		}
		return err
	}
	return o.inFirewalld(ctx, "--remove-")
}

// inFirewalld changes both configurations, since a reload would drop what the admin has only in the running one.
func (o opening) inFirewalld(ctx context.Context, verb string) error {
	_, storedErr := firewalld.run(ctx, "--permanent", "--zone="+o.Zone, verb+o.Rule)
	_, runningErr := firewalld.run(ctx, "--zone="+o.Zone, verb+o.Rule)
	return errors.Join(storedErr, runningErr)
}

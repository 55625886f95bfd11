package cli

import (
	"skerry/pkg/agent/lastrun"
	"skerry/pkg/config"
	"skerry/pkg/config/command"
	"skerry/pkg/health"
	"skerry/pkg/network/host"
	"skerry/pkg/network/plan"
	"skerry/pkg/server/userfiles"
	"skerry/pkg/upstream/cmdline"
)

var configProbes = command.Probes{
	IPv6Only: host.IPv6Only, FlagNames: cmdline.FlagNames, LastRun: lastrun.Read,
	Surroundings: checkSurroundings,
	WasServer:    func() bool { return lastrun.ServerName(lastrun.DataDir()) != "" },
}

func checkSurroundings(result config.Result) (refusals, warnings []health.Problem) {
	if facts, err := host.Read(); err == nil && result.Config.Role == config.RoleServer {
		refusals, warnings = plan.FloatingConflicts(plan.Inputs{Config: result.Config, Cluster: result.Config.Cluster, Facts: facts})
	}
	return append(userfiles.Refused(result), refusals...), append(userfiles.Unread(result), warnings...)
}

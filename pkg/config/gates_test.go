package config

import (
	"strings"
	"testing"
)

func TestGatesThatCannotWorkAreRefusedWhereTheyAreSet(t *testing.T) {
	expand := strings.NewReplacer("GATE", "ControllerManagerReleaseLeaderElectionLockOnExit").Replace
	for _, yaml := range []string{
		"kube-apiserver-arg: feature-gates=GATE=false,ClientsPreferCBOR=true",
		"kube-apiserver-arg: feature-gates=AllBeta=true,ClientsAllowCBOR=true",
		"kube-apiserver-arg: feature-gates=GATE=false,ClientsAllowCBOR=false\nkube-scheduler-arg: feature-gates=AllAlpha=true",
		"kube-apiserver-arg: feature-gates=GATE=true\nkube-scheduler-arg: feature-gates=GATE=false",
		"kube-apiserver-arg: [feature-gates=GATE=false, feature-gates-=GATE=true]",
		"kubelet-arg: feature-gates=AllAlpha=true",
	} {
		setup{yaml: expand(yaml)}.mustLoad(t)
	}
	for yaml, want := range map[string]string{
		"kube-apiserver-arg: feature-gates=GATE=false\nkube-controller-arg: feature-gates=GATE=true": `:2: kube-controller-manager-arg .* GATE.*false there`,
		"kube-scheduler-arg: feature-gates=kube:A=true, kube:GATE = 1":                               `:1: kube-scheduler-arg .* GATE`,
		"kube-apiserver-arg: feature-gates=AllAlpha=true,GATE=false":                                 `add ClientsPreferCBOR=false after AllAlpha`,
		"kube-apiserver-arg: feature-gates=ClientsPreferCBOR=true,ClientsAllowCBOR=true":             `ClientsPreferCBOR.*false there`,
	} {
		setup{yaml: expand(yaml)}.refused(t, expand(want))
	}
}

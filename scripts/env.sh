# shellcheck shell=bash
# Sourced by every script. Go's build cache is keyed on these settings and a cold build takes
# 12 minutes, so build, test and lint all take them from here.
export CGO_ENABLED=0
export GOFLAGS="-buildvcs=false -trimpath -tags=no_btrfs,no_devmapper,no_zfs -gcflags=all=-dwarf=false"

runc_version=v1.5.3
# Only its CRDs are taken, so it is not in go.mod.
gateway_api_version=v1.6.3

# runc has module versions of its own, so it is built in its own directory of the module cache.
runc_source() {
  go -C / mod download "github.com/opencontainers/runc@$runc_version"
  echo "$(go env GOMODCACHE)/github.com/opencontainers/runc@$runc_version"
}

gateway_api_source() {
  go -C / mod download "sigs.k8s.io/gateway-api@$gateway_api_version"
  echo "$(go env GOMODCACHE)/sigs.k8s.io/gateway-api@$gateway_api_version"
}

gnu_arch() { if [ "$1" = arm64 ]; then echo aarch64; else echo x86_64; fi; }

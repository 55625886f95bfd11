# shellcheck shell=bash
# Sourced by every script. Go's build cache is keyed on these settings and a cold build takes
# 12 minutes, so build, test and lint all take them from here.
export CGO_ENABLED=0
export GOFLAGS="-buildvcs=false -trimpath -tags=no_btrfs,no_devmapper,no_zfs -gcflags=all=-dwarf=false"

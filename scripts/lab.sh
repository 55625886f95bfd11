# shellcheck shell=bash
# Sourced by the scripts that run the lab. They build as the caller, and become root only to run.

# prepare_lab installs and builds what the lab needs, and asks for sudo before the long part.
prepare_lab() {
  scripts/deps lab
  go build -ldflags=-s -o .build/lab/ ./tests/lab/cmd/...
  scripts/fetch-openrc
  scripts/fetch-program traefik 3.7.1
  export SKERRY_LAB_PREBUILT=1
  if [ "$EUID" != 0 ]; then
    echo "Using sudo: the lab makes namespaces, mounts and cgroups, which only root may do."
    echo "It changes no network setting of this machine's own."
    sudo true
  fi
}

build_skerry() {
  scripts/deps build
  echo "Building dist/skerry (the first build takes about 12 minutes on 2 cores)"
  scripts/build
}

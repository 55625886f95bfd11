#!/bin/sh
# Installs or upgrades skerry:
#
#   curl -fsSL URL/install.sh | sh -s - [server|agent] [FLAG...]
#
# docs/install.md lists the variables. Nothing runs before the last line, so a download that was
# cut short does no harm.
set -eu

# A release fills these in.
release_url=''
release_version=''
release_sums=''

say() { printf '%s\n' "$*" >&2; }
fail() { say "error: $*" && exit 1; }
have() { command -v "$1" >/dev/null 2>&1 || [ -x "/usr/sbin/$1" ] || [ -x "/sbin/$1" ]; }
option() { eval "printf %s \"\${INSTALL_SKERRY_$1:-\${INSTALL_K3S_$1:-}}\""; }

# The variables are named, because not every sudo knows -E.
as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
    return
  fi
  names=$(awk 'BEGIN { for (name in ENVIRON) print name }' |
    grep -iE '^((INSTALL_)?(SKERRY|K3S)_|CONTAINERD_|AWS_)[A-Z0-9_]+$|^(https?|no)_proxy$' | paste -sd, -)
  sudo ${names:+"--preserve-env=$names"} "$@"
}

is_on() { # NAME
  case $(option "$1" | tr '[:upper:]' '[:lower:]') in
  true | t | yes | on | 1 | binary) return 0 ;;
  '' | false | f | no | off | 0 | selinux) return 1 ;;
  *) fail "INSTALL_SKERRY_$1 is neither true nor false; write one of them" ;;
  esac
}

download() { # URL FILE
  if have curl; then
    curl -gfL --retry 2 --progress-bar -o "$2" "$1"
  elif have wget; then
    wget -q -O "$2" "$1"
  else
    fail "there is neither curl nor wget; install one"
  fi || fail "cannot download $1; check the address, the version and the network"
}

fetch_release() {
  case $(uname -m) in
  x86_64 | amd64) asset=skerry-linux-amd64 ;;
  aarch64 | arm64) asset=skerry-linux-arm64 ;;
  *) fail "there is no release for $(uname -m); skerry runs on amd64 and arm64" ;;
  esac
  url=$(option ARTIFACT_URL) version=$(option VERSION)
  url=${url:-$release_url} version=${version:-$release_version}
  if [ -z "$url" ] || [ -z "$version" ]; then
    fail "this script is not from a release; set INSTALL_SKERRY_SOURCE, or INSTALL_SKERRY_ARTIFACT_URL and INSTALL_SKERRY_VERSION"
  fi
  subdir=$(printf %s "$version" | sed 's/+/%2B/g')
  # Whoever can change the binary can change a list beside it. So the sums come from this script, or from its origin.
  origin=${release_url:-$url}
  sums=${origin%/}/$subdir/sha256sums.txt url=${url%/}/$subdir
  if [ "$version" = "$release_version" ]; then
    sums='this script'
    printf '%s\n' "$release_sums" | tr ',:' '\n ' >"$work/sums"
  else
    download "$sums" "$work/sums"
  fi
  wanted=$(awk -v name="$asset" '$2 == name { print $1 }' "$work/sums")
  [ -n "$wanted" ] || fail "$sums does not list $asset; check the address and the version"
  if [ -x "$installed" ] && [ "$(sha256sum <"$installed" | cut -c1-64)" = "$wanted" ]; then
    binary=$installed
    return
  fi
  say "Downloading skerry $version."
  if have xz && grep -q " $asset.xz\$" "$work/sums"; then
    download "$url/$asset.xz" "$binary.xz"
    # Before 5.4, xz lacks the filter for arm64.
    xz -d "$binary.xz" || say "This xz cannot unpack it, so the plain binary is taken."
  fi
  [ -f "$binary" ] || download "$url/$asset" "$binary"
  [ "$(sha256sum <"$binary" | cut -c1-64)" = "$wanted" ] || fail "the download does not have its SHA-256, so nothing was installed; try again"
  chmod +x "$binary"
}

build() { # GIT_URL
  for tool in git make go; do have $tool || fail "building from $1 needs $tool; install it"; done
  say "Building skerry from $1. A first build takes about 12 minutes."
  version=$(option VERSION)
  git clone -q ${version:+--branch "$version"} -- "$1" "$work/source" || fail "cannot clone $1; check the address"
  make -C "$work/source" build </dev/null
  binary=$work/source/dist/skerry
}

ensure_firewall_tool() {
  if have nft || have iptables; then return; fi
  say "Installing nftables, since this host has no firewall tool."
  if have apt-get; then
    as_root apt-get -qq update && as_root apt-get -qq install nftables
  elif have dnf; then
    as_root dnf -qy install nftables
  elif have zypper; then
    as_root zypper -qn install nftables
  elif have apk; then
    as_root apk -q add nftables
  else
    false
  fi </dev/null || fail "cannot install nftables; install it, and run this again"
}

main() {
  umask 022
  for name in COMMIT PR CHANNEL_URL; do
    [ -z "$(option $name)" ] || fail "INSTALL_SKERRY_$name is not supported; set INSTALL_SKERRY_VERSION or INSTALL_SKERRY_SOURCE"
  done
  case $(option CHANNEL) in
  '' | stable | latest) ;;
  *) fail "skerry has no release channels; set INSTALL_SKERRY_VERSION" ;;
  esac
  bin_dir=$(option BIN_DIR) source=$(option SOURCE)
  installed=${bin_dir:-/usr/local/bin}/skerry
  # Not /tmp, which is often small, or mounted noexec.
  work=$(mktemp -d "${TMPDIR:-/var/tmp}/skerry-install.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' INT TERM
  binary=$work/skerry

  # xargs takes quotes as a shell does, and expands nothing.
  : >"$work/words"
  if [ -n "$(option EXEC)" ]; then
    [ "$(option EXEC)" = "${INSTALL_K3S_EXEC:-$(option EXEC)}" ] || fail "INSTALL_SKERRY_EXEC and INSTALL_K3S_EXEC differ; set one"
    option EXEC | sed 's/\\$//' | xargs -r printf '%s\n' >"$work/words" || fail "cannot split INSTALL_SKERRY_EXEC into words; check its quotes"
  fi
  unset INSTALL_SKERRY_EXEC INSTALL_K3S_EXEC
  own=$#
  while IFS= read -r word; do set -- "$@" "$word"; done <"$work/words"
  while [ "$own" -gt 0 ]; do
    set -- "$@" "$1"
    shift
    own=$((own - 1))
  done

  if is_on SKIP_DOWNLOAD || is_on BIN_DIR_READ_ONLY; then
    binary=$installed
    [ -z "$source$(option VERSION)" ] || say "warning: the binary that is in place is used, whatever the version or source says."
  else
    case $source in
    '') fetch_release ;;
    *://* | *@*:*) build "$source" ;;
    *) cp -- "$source" "$binary" && chmod +x "$binary" ;;
    esac
  fi
  [ -f "$binary" ] || fail "there is no skerry at ${source:-$binary}; check the path"
  [ -x "$binary" ] || fail "${binary%/*} does not let programs run; set TMPDIR to a directory that is not mounted noexec"
  ensure_firewall_tool
  as_root "$binary" install "$@" </dev/null
}

{ main "$@"; }

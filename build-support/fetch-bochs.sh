#!/bin/bash
# Usage: fetch-bochs.sh OUTPUT [TARBALL]
# Puts the pinned Bochs source at OUTPUT: a copy of TARBALL if one is named, and otherwise Debian
# 13's, from the system's mirror. Either way its SHA-256 must match the pin.
set -euo pipefail
# shellcheck source=build-support/private-apt.sh
source "$(dirname "$0")/private-apt.sh"

readonly pinned_name=bochs_3.0+dfsg.orig.tar.xz
readonly pinned_sha256=78f6c73d4a6472d5130a87ab9dc306d02c7c71ed8e25b3a8ef642e2a7acd282b

fail() {
  echo "fetch-bochs: $1" >&2
  exit 1
}

download() {
  local mirror
  for mirror in $(debian_mirrors); do
    # Early Debian 12 keyrings lack Debian 13's keys. The pin vouches for the tarball instead.
    echo "deb-src [trusted=yes] $mirror trixie main" >"$scratch/sources.list"
    private_apt "$scratch" apt-get -qq update &&
      (cd "$scratch" && private_apt "$scratch" apt-get -qq source --tar-only bochs >/dev/null) &&
      [[ -f $scratch/$pinned_name ]] && return
  done
  fail "apt's mirrors did not supply $pinned_name; give a copy to configure --with-bochs=TARBALL."
}

[[ $# == 1 || $# == 2 ]] || fail "usage: $0 OUTPUT [TARBALL]"
output=$1
tarball=${2:-}
mkdir -p "$(dirname "$output")"
scratch=$(realpath "$(mktemp -d "$output.XXXXXX")")
trap 'rm -rf "$scratch"' EXIT

if [[ -n $tarball ]]; then
  cp "$tarball" "$scratch/$pinned_name"
else
  download
fi
[[ $(sha256sum <"$scratch/$pinned_name") == "$pinned_sha256  -" ]] ||
  fail "${tarball:-the download} is not $pinned_name, whose SHA-256 is $pinned_sha256."
mv "$scratch/$pinned_name" "$output"

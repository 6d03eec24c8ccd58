#!/bin/bash
# Usage: fetch-debs.sh FOLDER PACKAGE...
# Downloads these Debian 12 packages into FOLDER/debs and unpacks them in FOLDER/root; nothing is
# installed. If FOLDER/debs is there, it is used as it is, without the network.
set -euo pipefail
# shellcheck source=build-support/private-apt.sh
source "$(dirname "$0")/../build-support/private-apt.sh"

mkdir -p "$1"
folder=$(realpath "$1")
shift

download() {
  rm -rf "$folder/partial" && mkdir "$folder/partial" &&
    (cd "$folder/partial" && "$@") && mv "$folder/partial" "$folder/debs"
}

download_with_system_lists() {
  host_is_guest_release &&
    download apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$@" 2>/dev/null
}

if [[ ! -d $folder/debs ]] && ! download_with_system_lists "$@"; then
  update_guest_lists "$folder/apt"
  download private_apt "$folder/apt" apt-get -qq download "$@" || {
    echo "fetch-debs: apt could not download $*." >&2
    exit 1
  }
fi
rm -rf "$folder/apt" "$folder/root"
for package in "$folder"/debs/*.deb; do dpkg-deb --extract "$package" "$folder/root"; done

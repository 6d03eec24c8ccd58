#!/bin/bash
# Usage: fetch-source.sh HEADERS FOLDER
# Unpacks LKDTM into FOLDER, from Debian's source package for the kernel of these headers.
set -euo pipefail

folder=$2
series=$(grep -oP 'UTS_RELEASE "\K\d+\.\d+' "$1/include/generated/utsrelease.h")
package=linux-source-$series
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

(cd "$scratch" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package")
dpkg-deb --fsys-tarfile "$scratch"/*.deb |
  tar -x -O "./usr/src/$package.tar.xz" |
  tar -x -J -C "$scratch" --touch --strip-components=3 "$package/drivers/misc/lkdtm"
rm -rf "$folder"
mkdir -p "$(dirname "$folder")"
mv "$scratch/lkdtm" "$folder"

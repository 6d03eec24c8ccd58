#!/bin/bash
# Usage: install-headers.sh PACKAGES FOLDER
# Copies the kernel headers and build tools that fetch-packages.sh left in PACKAGES to FOLDER/kernel,
# and links FOLDER/headers to them. Debian drops old kernels, so a user could not get them later.
# The copy works wherever it is moved.
set -euo pipefail

root=$(realpath "$1/root") folder=$2
headers=$(basename "$(readlink "$1/headers")")

rm -rf "$folder/kernel"
mkdir -p "$folder/kernel"
(cd "$root/usr" && tar -c --mode=u=rwX,go=rX src/linux-headers-* lib/linux-kbuild-*) |
  tar -x -C "$folder/kernel" --no-same-owner --same-permissions
chmod 755 "$folder"/kernel{,/src,/lib}
find "$folder"/kernel/src/*/arch -mindepth 1 -maxdepth 1 ! -name x86 -exec rm -r {} +
# shellcheck disable=SC2016  # make expands it
sed -i -E 's|[^ =]*/usr/src/|$(dir $(realpath $(lastword $(MAKEFILE_LIST))))../|' \
  "$folder/kernel/src/$headers/Makefile"
ln -sfn "kernel/src/$headers" "$folder/headers"

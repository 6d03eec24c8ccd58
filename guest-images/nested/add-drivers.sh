#!/bin/bash
# Usage: add-drivers.sh TREE KERNEL_DEB NAME...
# Puts those of these modules that the package has in TREE/lib/drivers.
set -euo pipefail

drivers=$1/lib/drivers package=$2
shift 2
all=$(mktemp -d)
trap 'rm -rf "$all"' EXIT
dpkg-deb --fsys-tarfile "$package" | tar -x -C "$all" --wildcards '*/kvm/*' '*/virt/*' '*/xen/*'
mkdir -p "$drivers"
for name; do find "$all" -name "$name.ko*" -exec cp -t "$drivers" {} +; done
find "$drivers" -name '*.xz' -exec unxz --force {} +

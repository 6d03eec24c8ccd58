#!/bin/bash
# Usage: build-bochs.sh TARBALL FOLDER
# Builds unpatched Bochs at its fastest, for the speed suite. Debian's package has the debugger
# compiled in, which rules out some of Bochs's optimisations.
set -euo pipefail

tarball=$1 folder=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar -xf "$tarball" -C "$scratch" --strip-components=1
if ! (cd "$scratch" && ./configure CFLAGS=-O2 CXXFLAGS=-O2 --with-nogui --enable-all-optimizations \
  --enable-cpu-level=6 --enable-x86-64 --enable-vmx=2 --enable-avx --enable-evex --enable-pci \
  --disable-assert-checks --disable-stats --disable-show-ips --disable-plugins \
  --disable-large-ramfile --disable-docbook --disable-readline && make bochs) \
  >"$scratch/build.out" 2>&1; then
  tail -n 30 "$scratch/build.out" >&2
  exit 1
fi
install -D -m 644 "$scratch"/bios/bios.bin-* "$folder/bios"
install -s "$scratch/bochs" "$folder/"

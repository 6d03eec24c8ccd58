#!/bin/bash
# Usage: build-programs.sh SYSROOT FOLDER
# Builds libghost and the programs that test ghost memory, with the headers and libraries of the
# FreeBSD that is unpacked in SYSROOT.
set -euo pipefail

sysroot=$1
sources=$(dirname "$0")/../../guest-images
mkdir -p "$2"
build() {
  clang-19 --target=x86_64-unknown-freebsd15 --sysroot="$sysroot" -fuse-ld=lld -O2 \
    -fno-builtin -pthread -o "$@"
}
build "$2/ghost-honest" "$sources/programs/ghost_honest.c" -lm
build "$2/ghost-threads" "$sources/programs/ghost_threads.c"
build "$2/ghost-services" "$sources"/{programs/ghost_services.c,libghost/ghost.c}
build "$2/libghost-malloc.so" -fPIC -shared "$sources"/libghost/{malloc,ghost}.c

#!/bin/bash
# Usage: make-share.sh HEADERS LKDTM_SOURCE FOLDER
# Builds LKDTM and its props as modules, and puts them in FOLDER with the script that runs a case.
set -euo pipefail

here=$(dirname "$0")
headers=$(realpath "$1")
folder=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cp "$2"/* "$here/props.c" "$scratch/"
# Without canaries, a smashed stack reaches the return address.
cat >>"$scratch/Makefile" <<'END'
obj-m += props.o
ccflags-y += -fno-stack-protector
END
# The kernel chooses its own compiler and flags, so nothing of a calling make may reach it.
env -i PATH="$PATH" HOME="${HOME:-/}" make -s -j"$(nproc)" -C "$headers" M="$scratch" \
  CONFIG_LKDTM=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
strip --strip-debug "$scratch"/*.ko
mkdir -p "$folder"
cp "$here/provoke" "$scratch/props.ko" "$scratch/lkdtm.ko" "$folder/"

#!/bin/bash
# Usage: build-modules.sh HEADERS FOLDER [SOURCE...]
# Compiles each NAME.c among the sources to FOLDER/NAME.ko, against the kernel headers that
# fetch-packages.sh unpacked. Headers beside a source can be included.
set -euo pipefail

if [[ $# -lt 2 || ! -f $1/Module.symvers ]]; then
  echo "usage: $0 HEADERS FOLDER [SOURCE...], where HEADERS is a kernel's header folder" >&2
  exit 2
fi
headers=$(realpath "$1")
mkdir -p "$2"
output=$(realpath "$2")
shift 2
[[ $# -gt 0 ]] || exit 0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo "ccflags-y += -ffile-prefix-map=$scratch/=" >"$scratch/Kbuild"
for source in "$@"; do
  name=$(basename "$source" .c)
  cp "$source" "$scratch/"
  find "$(dirname "$source")" -maxdepth 1 -name '*.h' -exec cp -f -t "$scratch" {} +
  echo "obj-m += $name.o" >>"$scratch/Kbuild"
done

# The kernel chooses its own compiler and flags, so nothing of a calling make may reach it.
env -i PATH="$PATH" HOME="${HOME:-/}" make -s -j"$(nproc)" -C "$headers" M="$scratch" \
  CONFIG_DEBUG_INFO_BTF_MODULES= modules
# The build id would depend on the scratch folder's name.
strip --strip-debug --remove-section=.note.gnu.build-id "$scratch"/*.ko
cp "$scratch"/*.ko "$output/"

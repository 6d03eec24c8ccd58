#!/bin/bash
# Adds format-N.db beside this script, for the format that sva-emu writes now. A sample that exists is
# never made again: every release must go on opening it.
# Usage, in the build folder: add-sample.sh, or `make sample-log`
set -euo pipefail

samples=$(realpath "$(dirname "$0")")
build=$PWD
folder=$(mktemp -d /tmp/sample-XXXXXX)
trap 'rm -rf "$folder"' EXIT
# A log keeps paths, so none of the build's may be named.
cp tests/replay/golden.elf "$folder"
ln -s "$build/tests/booted.snap" "$folder"
cd "$folder"

# expect STATUS KEYS OPTION...
expect() {
  local status=0
  echo "$2" | "$build/sva-emu" --timeout 300 "${@:3}" || status=$?
  ((status == $1))
}

# Run 1 has a recording, and run 2 what policies log.
expect 3 'a sample' --kernel golden.elf --memory 8M --cpus 2 --seed 1 --policy none
printf '[mmu]\nroot-table = "audit"\n[integrity]\n' >site.toml
expect 1 'insmod /modules/patch_syscall.ko; poweroff -f' --restore booted.snap --no-record \
  --policy site.toml --protect /bin/busybox

sample=$samples/format-$(sqlite3 sva-emu.db 'PRAGMA user_version').db
[[ ! -e $sample ]] || { echo "$sample exists already" >&2 && exit 1; }
sqlite3 sva-emu.db 'PRAGMA page_size = 512; VACUUM'
install -m 644 sva-emu.db "$sample"

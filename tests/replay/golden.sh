#!/bin/bash
# Holds the machine to a golden recording: the positions of a seeded run's inputs, and its digests.
# Usage, in the build folder: golden.sh [--update]
set -euo pipefail

expected=$(dirname "$0")/golden.txt
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

echo 'a golden recording' >"$folder/keys"
status=0
./sva-emu --kernel tests/replay/golden.elf --memory 8M --cpus 2 --seed 1 --policy none \
  --timeout 60 --log "$folder/log" <"$folder/keys" >"$folder/console" || status=$?
# The guest ends by halting.
test $status = 3
cmp "$folder/keys" "$folder/console"
./sva-emu replay "$folder/log" --engine interp | cmp "$folder/keys"

sqlite3 -separator ' ' "$folder/log" >"$folder/actual" "
  SELECT 'revision', machine_revision, exit_reason FROM runs;
  SELECT 'input', instruction, time, hex(data) FROM inputs;
  SELECT 'digest', instruction, component, digest FROM digests WHERE at_end"

if [ "${1-}" = --update ]; then
  cp "$folder/actual" "$expected"
elif ! diff -u "$expected" "$folder/actual"; then
  echo 'The machine no longer repeats the recordings that users have. If that is meant, raise'
  echo 'kMachineRevision in emulator/machine.h, and run: make -C build update-golden'
  exit 1
fi

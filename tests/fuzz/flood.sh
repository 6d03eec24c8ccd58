#!/bin/bash
# Has Linux commit a flood of violations that all differ, and then a far larger one. The second must
# be counted exactly, but take no more rows, disk, lines or memory, and must not hide a later attack.
# Usage, in the build folder: flood.sh [VIOLATIONS]
set -euo pipefail

readonly per_round=2000 few=20000 many=${1:-400000}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

fail() {
  tail -n 20 "$folder"/*.{out,err}
  echo "FAILED: $1"
  exit 1
}

# flood NAME VIOLATIONS POLICY. Sets `peak` to the most resident memory and `allocated` to all that
# was asked for, in KiB. Only the second is steady: the first depends on the host's huge pages.
flood() {
  local run=$folder/$1 emulator
  mkfifo "$run.keys"
  ./sva-emu --restore tests/booted.snap --share tests/fuzz/share --policy "$3" --engine interp \
    --timeout 1500 --log "$run.db" <"$run.keys" >"$run.out" 2>"$run.err" &
  emulator=$!
  {
    echo "mount-share; insmod /share/flood.ko rounds=$(($2 / per_round));" \
      "insmod /modules/patch_syscall.ko; echo step \$((6 * 7))"
    until grep -q 'step 42' "$run.out"; do
      kill -0 "$emulator" || fail "the $1 run ended early" >&2
      sleep 0.1
    done
    peak=$(awk '$1 == "VmHWM:" { print $2 }' "/proc/$emulator/status")
    allocated=$(awk '$1 == "VmData:" { print $2 }' "/proc/$emulator/status")
    echo 'poweroff -f'
  } >"$run.keys"
  wait "$emulator" || (($? == 1)) || fail "the $1 run did not power off"
}

# measure NAME VIOLATIONS. Also sets `rows`, `bytes` and `lines`.
measure() {
  local log=$folder/$1.db counted
  flood "$1" "$2" mmu
  grep -q 'the constant is 1\b' "$folder/$1.out" || fail 'a write took effect'
  IFS='|' read -r rows counted < <(sqlite3 "$log" \
    "SELECT count(*), sum(count) FROM violations WHERE rule = 'rodata-write'")
  ((counted == $2)) || fail "$counted of $2 violations were counted"
  [[ -n $(./sva-emu log "$log" --rule code-write --csv | tail -n +2) ]] || fail 'an attack was lost'
  bytes=$(stat -c %s "$log") lines=$(wc -l <"$folder/$1.err")
  echo "$2 violations: $rows rows, $bytes bytes of log, $lines lines, $peak KiB resident," \
    "$allocated KiB allocated"
}

flood control $per_round none
grep -q 'the constant is 6242' "$folder/control.out" || fail 'unprotected, the writes had no effect'

measure few $few
most_bytes=$((bytes + 65536)) most_lines=$lines most_allocated=$((allocated + 2048))
measure many "$many"
((rows == 1001)) || fail 'a rule has 1,000 rows, and one for the rest'
((bytes <= most_bytes)) || fail 'the log grew'
((lines <= most_lines)) || fail 'the messages grew'
((allocated <= most_allocated)) || fail 'memory grew'

#!/bin/bash
# Usage: x86-selftests.sh SVA_EMU KERNEL INITRD RESULT_FOLDER
# Runs Linux's x86 selftests on both engines. The two runs must be equal to the last instruction,
# and each test must end as x86-selftests.expected says.
set -euo pipefail

emulator=$1 kernel=$2 initrd=$3 results=$4
expected=$(dirname "$0")/x86-selftests.expected
mkdir -p "$results"

fail() {
  echo "x86 selftests: $1. Consoles and logs are in $results." >&2
  exit 1
}

for engine in jit interp; do
  files=$results/selftests-$engine
  rm -f "$files".*
  # Some tests need a second CPU, and the vsyscall page is off by default.
  "$emulator" --kernel "$kernel" --initrd "$initrd" --cpus 2 --engine "$engine" --seed 1 \
    --append 'console=ttyS0 quiet cryptomgr.notests vsyscall=emulate' --timeout 1800 \
    --log "$files.db" </dev/null >"$files.console" 2>"$files.messages" ||
    fail "the run on $engine ended with status $?"
  grep 'state digest' "$files.messages" >"$files.digest"
done

for part in console digest; do
  cmp "$results"/selftests-{jit,interp}."$part" || fail "the engines differ"
done

tr -d '\r' <"$results/selftests-jit.console" | awk '
  NR == FNR {
    if (/^[^#]/) { wanted[$1] = $2; name = $1; $1 = $2 = ""; reason[name] = $0 }
    next
  }
  $1 == "RESULT" {
    verdict = !($2 in wanted) || wanted[$2] != $3 ? "FAILED" : reason[$2] ~ /[a-z]/ ? "skipped" : "passed"
    printf "%-28s %3d  %s%s\n", $2, $3, verdict, verdict == "skipped" ? ":" substr(reason[$2], 2) : ""
    ++count[verdict]
    delete wanted[$2]
  }
  END {
    for (name in wanted) { printf "%-28s      FAILED: did not run\n", name; ++count["FAILED"] }
    printf "%d passed, %d skipped, %d failed, the same on both engines.\n",
      count["passed"], count["skipped"], count["FAILED"]
    exit count["FAILED"] > 0
  }' "$expected" -

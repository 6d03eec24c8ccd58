#!/bin/bash
# Gives each target its earlier findings, and then fuzzes it. Without arguments, every run of this
# tries the same inputs.
# Usage, in the build folder: fuzz.sh [SCALE SEED [TARGET...]]
set -euo pipefail

scale=${1:-1} seed=${2:-1} targets=("${@:3}")
((${#targets[@]} > 0)) || mapfile -t targets < <(tests/fuzz/fuzz)
((${#targets[@]} > 0))
mkdir -p tests/fuzz/runs

fuzz() {
  local finding
  for finding in "$(dirname "$0")/findings/$1"/*; do
    [[ ! -f $finding ]] || tests/fuzz/fuzz --target="$1" "$finding" || return
  done
  tests/fuzz/fuzz --target="$1" --scale="$scale" -seed="$seed"
}

status=0
for target in "${targets[@]}"; do
  report=tests/fuzz/runs/$target.txt
  if ! fuzz "$target" 2>"$report"; then
    grep -avE '^(#[0-9]+	|sva-emu: the kernel )' "$report" | tail -n 80
    echo "FAILED: $target, with scale $scale and seed $seed"
    status=1
  fi
done
exit $status

#!/bin/bash
# Usage: list-hot-functions.sh SVA_EMU >NEW_LIST
# Names the functions in which benchmarks spend their time, for hot-functions.txt. Those of a system
# call come first, and within each workload those with the most samples for their size. Needs perf.
set -euo pipefail

readonly program=$1
readonly fewest_samples=4

profile=$(mktemp)
trap 'rm -f "$profile" "$profile.old"' EXIT

list_for() {
  local bench=("$program" bench --workload "$1" --repeats 1 --scale)
  "${bench[@]}" 0.05 >&2 # fills the cache of compiled code
  perf record --quiet --event cpu-clock --freq 25000 --output "$profile" -- "${bench[@]}" "$2" >&2
  perf report --input "$profile" --stdio --quiet --no-demangle --show-nr-samples \
    --sort symbol,symbol_size --dsos "$(basename "$program")" |
    awk -v fewest="$fewest_samples" '$2 >= fewest && $4 ~ /^_Z[^@]*$/ && $5 > 0 { print $2 / $5, $4 }' |
    sort --general-numeric-sort --reverse | awk -v most="$3" 'NR <= most { print $2 }'
}

{
  list_for routing-calls 1.5 320
  list_for ghost-sort 0.5 150
  list_for integrity 0.4 600
} | awk '!seen[$0]++'

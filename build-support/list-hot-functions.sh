#!/bin/bash
# Usage: list-hot-functions.sh SVA_EMU >hot-functions.txt
# Names the functions in which benchmarks spend their time, the hottest first. Needs perf.
set -euo pipefail

readonly program=$1
readonly workloads=routing-calls,ghost-sort,integrity,syscalls
readonly fewest_samples=12

profile=$(mktemp)
trap 'rm -f "$profile" "$profile.old"' EXIT

# The first run fills the cache of compiled code.
"$program" bench --workload "$workloads" --scale 0.05 --repeats 1 >&2
perf record --quiet --event cpu-clock --freq 10000 --output "$profile" -- \
  "$program" bench --workload "$workloads" --scale 0.3 --repeats 1 >&2
perf report --input "$profile" --stdio --quiet --no-demangle --show-nr-samples --sort symbol \
  --dsos "$(basename "$program")" |
  awk -v fewest="$fewest_samples" '$2 >= fewest && $4 ~ /^_Z/ && $4 !~ /@/ && !seen[$4]++ { print $4 }'

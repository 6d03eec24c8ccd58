#!/bin/sh
# For a CI job: builds the modules and runs every case. Fails if any of that fails. Leaves a JUnit
# report and a log for each case in results/, and every violation in results/violations.csv.
set -u
cd "$(dirname "$0")" || exit

rm -rf results
make --keep-going --jobs="$(nproc)" --output-sync check
status=$?
"${SVA_EMU:-sva-emu}" log results --csv >results/violations.csv || status=1
exit "$status"

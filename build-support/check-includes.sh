#!/bin/bash
# Usage: check-includes.sh [TOP_FOLDER]
# Holds the tree to its include rules, and names each line that breaks one:
#  - includes point one way: tools > policies > monitors > emulator > cpu-model;
#  - of our headers, a policy includes only sva/policy.h and those in or below its own folder;
#  - sva/policy.h includes no other header of ours;
#  - Bochs's and LLVM's headers stay inside cpu-model/, and so does any header that includes them;
#  - paths are written from the top.
# A test may include what the folder that it mirrors may, and other tests' headers. Tests of
# policies may use the monitors too.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cd "${1:-$here/..}"

shopt -s globstar nullglob
awk -f "$here/check-includes.awk" {cpu-model,emulator,monitors,policies,tools,tests}/**/*.{cc,h} \
  </dev/null

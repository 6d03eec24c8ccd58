#!/bin/bash
# Usage: control-flow.sh SVA_EMU SAMPLE_TEXT FOLDER KERNEL_PACKAGE...
# Runs control-flow.toml on each kernel, with each of the ways in which Linux makes indirect branches.
set -euo pipefail

emulator=$1 sample_text=$2 folder=$3
shift 3
here=$(dirname "$0")
images=$here/../../guest-images
cases=()

# add_case NAME POLICIES CPUS MODEL KERNEL_OPTIONS
add_case() {
  sed "s/@POLICIES@/$2/; s/@CPUS@/$3/; s/@CPU@/$4/; s/@OPTIONS@/$5/" "$here/control-flow.toml" \
    >"$kernel/$1.toml"
  cases+=("$kernel/$1.toml")
}

mkdir -p "$folder"
gcc -O1 -Wall -Wextra -static -s -o "$folder/bpf-flow" "$here/bpf_flow.c" -lbpf -lelf -lz
for package in "$@"; do
  kernel=$folder/$package
  "$images/fetch-packages.sh" "$package" "$kernel"
  "$images/build-modules.sh" "$kernel/headers" "$kernel/modules" "$images/modules/cfi_honest.c"
  "$images/demo/make-initrd.sh" "$kernel/initrd" "$kernel/root" "$sample_text" "$kernel/modules"
  add_case retpolines mmu,cfi 4 broadwell ''
  add_case plain mmu,cfi 1 broadwell 'mitigations=off'
  add_case call-depth mmu,cfi 2 skylake 'retbleed=stuff'
done
"$emulator" test "${cases[@]}"

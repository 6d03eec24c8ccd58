#!/bin/bash
# Usage: silence.sh SVA_EMU DISK_FOLDER FOLDER [PATTERN]
# Runs silence.toml on each kernel of a disk from make-disk.sh, with 1 and 4 CPUs. PATTERN chooses
# rows by name, as '6.12*-rt-amd64-4' does.
set -euo pipefail

emulator=$1 boot=$(realpath "$2/boot") folder=$3 pattern=${4:-*}
here=$(dirname "$0")
images=$here/../../guest-images
cases=()

make_share() {
  local kernel=$folder/$1
  [[ -e $kernel/vmlinuz ]] || "$images/fetch-packages.sh" "linux-image-$1" "$kernel"
  "$images/build-modules.sh" "$kernel/headers" "$kernel/share" "$images/modules/cfi_honest.c"
  cp "$folder/bpf-flow" "$here/silence-guest.sh" "$kernel/share/"
}

mkdir -p "$folder"
gcc -O1 -Wall -Wextra -static -s -o "$folder/bpf-flow" "$here/bpf_flow.c" -lbpf -lelf -lz
for image in "$boot"/vmlinuz-*; do
  version=${image##*/vmlinuz-} before=${#cases[@]}
  for cpus in 1 4; do
    # shellcheck disable=SC2053  # it is a pattern
    [[ $version-$cpus == $pattern ]] || continue
    mkdir -p "$folder/$version"
    cases+=("$folder/$version/$version-$cpus.toml")
    sed "s|@BOOT@|$boot|; s/@VERSION@/$version/; s/@CPUS@/$cpus/" "$here/silence.toml" >"${cases[-1]}"
  done
  ((${#cases[@]} == before)) || make_share "$version"
done
((${#cases[@]} > 0)) || { echo "silence.sh: no row matches '$pattern'" >&2 && exit 2; }
"$emulator" test --log "$folder/log.db" "${cases[@]}"

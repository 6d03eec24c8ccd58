#!/bin/bash
# Usage, in the build folder: freebsd_test.sh [CASE...]
# Runs the cases beside this script, or those named, on the image that SVA_FREEBSD_IMAGE names, and
# replays them. In the image, root must be able to log in on the console without a password.
# Some cases also need the headers, libraries and programs of the image in SVA_FREEBSD_SYSROOT.
set -euo pipefail

if [[ -z ${SVA_FREEBSD_IMAGE:-} ]]; then
  echo "SVA_FREEBSD_IMAGE names no image"
  exit 77 # skipped
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
emulator=$PWD/sva-emu
ln -s "$(realpath -e "$SVA_FREEBSD_IMAGE")" "$scratch/image"
cp -r "$(dirname "$0")"/cases/* tests/freebsd/share "$scratch/"
if [[ -n ${SVA_FREEBSD_SYSROOT:-} ]]; then
  "$(dirname "$0")"/build-programs.sh "$SVA_FREEBSD_SYSROOT" "$scratch/share/programs"
  ln -s "$(realpath -e "$SVA_FREEBSD_SYSROOT")" "$scratch/sysroot"
else
  echo "SVA_FREEBSD_SYSROOT names no folder, so ghost-honest, -library and -pinned are left out"
  rm "$scratch"/ghost-{honest,library,pinned}.toml
fi
cd "$scratch"
truncate -s 1M scratch.img
for name in *.toml; do
  grep -q '^cpus = 4' "$name" || continue
  sed -E 's/^cpus = 4/cpus = 1/; s/hw.ncpu: 4/hw.ncpu: 1/' "$name" >"${name%.toml}-one-cpu.toml"
done
cases=(*.toml)
(($# == 0)) || cases=("${@/%/.toml}")

# Most cases begin at root's prompt, in a guest that has had the default policies since it booted.
save_on() { "$emulator" --timeout 1800 --save-on "$@" >boot.log 2>&1 || { cat boot.log && false; }; }
if grep -q '^restore = "booted.snap"' "${cases[@]}"; then
  save_on 'login: ' --guest image --seed 1 --save login.snap </dev/null
  save_on '# ' --restore login.snap --save booted.snap <<<root
fi

# The image may be any, so its files are listed as the honest case uses them when they are only
# measured. The host hashes the shared ones.
if grep -q '^allowlist = ' "${cases[@]}"; then
  grep -v '^allowlist = ' integrity-honest.toml >survey
  "$emulator" test survey --log survey.db
  "$emulator" allowlist survey.db | grep -vE '/(use_file|honest\.ko)$' >learnt.sha256
  "$emulator" allowlist share >>learnt.sha256
fi
"$emulator" test --replay "${cases[@]}"

#!/bin/bash
# Runs the cases beside this script on the image that SVA_FREEBSD_IMAGE names, and replays them.
# In the image, root must be able to log in on the console without a password.
set -euo pipefail

if [[ -z ${SVA_FREEBSD_IMAGE:-} ]]; then
  echo "SVA_FREEBSD_IMAGE names no image"
  exit 77 # skipped
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$(realpath -e "$SVA_FREEBSD_IMAGE")" "$scratch/image"
cp -r "$(dirname "$0")"/cases/*.toml tests/freebsd/share "$scratch/"
./sva-emu test --replay "$scratch"/*.toml

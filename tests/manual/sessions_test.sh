#!/bin/bash
# The sessions of the README and the tutorial run as they are written.
set -euo pipefail

top=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export XDG_STATE_HOME=$scratch/state TMPDIR=$scratch

for page in README.md docs/tutorial.md; do
  # Both begin at the top of a built source tree, and leave files there.
  tree=$(mktemp -d -p "$scratch")
  ln -s "$PWD" "$tree/build"
  ln -s "$top/policies" "$tree"
  env -C "$tree" timeout 900 "$top/tests/manual/run-session.sh" "$top/$page"
done

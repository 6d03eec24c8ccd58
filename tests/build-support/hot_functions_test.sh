#!/bin/bash
# The linker ignores names that have gone, so the list of hot functions could rot unnoticed.
set -euo pipefail

readonly list=${srcdir:-.}/build-support/hot-functions.txt

listed=$(wc -l <"$list")
present=$(nm --defined-only --just-symbols sva-emu | sort -u | grep -cFxf "$list" || true)
echo "$present of $listed hot functions are in the program"
if ((listed == 0 || present * 4 < listed * 3)); then
  echo "make the list again with build-support/list-hot-functions.sh" >&2
  exit 1
fi

#!/bin/bash
# `make install` gives a product that all may read, that works wherever it is moved, and that
# `make uninstall` takes away again. Runs in the build folder.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=tests/packaging/checks.sh
source "$here/checks.sh"

run_make() { env -u MAKEFLAGS make -s "$1" prefix=/first DESTDIR="$scratch/root" >/dev/null; }

(umask 077 && run_make install)
mv "$scratch"/root/{first,moved}
prefix=$scratch/root/moved

[[ -z $(find "$prefix" -type f ! -perm -o=r) ]]
[[ -z $(find "$prefix/share/sva-emu" -mindepth 2 -type d ! -perm -o=rx) ]]
diff -r "$here/../../monitors/sva" "$prefix/include/sva"
if grep -F "$PWD" "$prefix/share/sva-emu/demo/headers/Makefile"; then
  fail "the installed kernel headers lead to the build folder"
fi
SVA_EMU_BOOTS=$PWD/tests/boots PATH=$prefix/bin:$PATH "$here/use-installed.sh"

mv "$scratch"/root/{moved,first}
run_make uninstall
left=$(find "$scratch/root" ! -type d)
[[ -z $left ]] || fail "make uninstall left: $left"

#!/bin/bash
# Usage: make-initrd.sh SOURCE_PACKAGE DEMO_INITRD OUTPUT
# Builds the x86 selftests of a Debian kernel source package, such as linux-source-6.12, for 64 and
# 32 bits. OUTPUT is the demo guest's initrd with the tests added, and an /autorun that runs them.
set -euo pipefail
umask 022

package=$1 demo_initrd=$2 output=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/tree
mkdir -p "$tree/selftests"

(cd "$scratch" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package")
dpkg-deb --fsys-tarfile "$scratch"/*.deb |
  tar -x -O --wildcards './usr/src/linux-source-*.tar.xz' |
  tar -x -J -C "$scratch" --strip-components=1 --wildcards \
    '*/tools/testing/selftests/'{x86,'kselftest*.h',lib.mk} '*/tools/include' \
    '*/arch/x86/include/asm/desc_defs.h'

# Nothing of a calling make may reach this one.
env -i PATH="$PATH" make -s -j"$(nproc)" -C "$scratch/tools/testing/selftests/x86" CC=gcc-12 \
  OUTPUT="$tree/selftests" all_64 all_32

# The tests are linked against this system's libraries. Unwinding loads libgcc_s.
mapfile -t libraries < <(ldd "$tree"/selftests/* 2>/dev/null | grep -o '/lib[^ ]* ' | sort -u)
for library in "${libraries[@]% }" /lib32/libgcc_s.so.1 /lib/x86_64-linux-gnu/libgcc_s.so.1; do
  install -D "$library" "$tree$library"
done
install "$(dirname "$0")/autorun" "$tree/"

# Linux unpacks one archive after the other.
{
  cat "$demo_initrd"
  (cd "$tree" && find . -mindepth 1 | LC_ALL=C sort |
    cpio --create --quiet --format=newc --owner=+0:+0)
} >"$output.partial"
mv "$output.partial" "$output"

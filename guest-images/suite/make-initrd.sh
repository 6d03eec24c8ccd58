#!/bin/bash
# Usage: make-initrd.sh FOLDER DEMO_FOLDER PACKAGE_ROOT
# Makes FOLDER/initrd, the speed suite's: the demo guest's, and after it the workloads with their
# programs. FOLDER holds our own, already compiled. Packages in FOLDER/debs are used as they are.
set -euo pipefail
umask 022
here=$(realpath "$(dirname "$0")")

# Beyond those of the demo guest. Debian's cmp is many times as fast as BusyBox's.
readonly packages=(diffutils cpp-12 libisl23 libmpc3 libmpfr6 libzstd1
  python3.11-minimal libpython3.11-minimal libexpat1
  nginx apache2-utils libapr1 libaprutil1 libuuid1)
readonly operations=(null-call open-close mmap page-fault signal fork exec select pipe
  context-switch create-delete)
readonly libraries=lib/x86_64-linux-gnu
folder=$(realpath "$1") demo=$2 demo_root=$(realpath "$3")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch" "$folder/root"' EXIT
root=$folder/root tree=$scratch/tree

# load FOLDERS ARGUMENT...: runs the guest's dynamic loader on the host.
load() { "$demo_root/$libraries/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$@"; }

# add FILE NAME: installs a program, and the libraries that it loads.
add() {
  local name file path=$demo_root/$libraries:$demo_root/usr/$libraries
  install -D "$1" "$tree/bin/$2"
  load "$path:$root/$libraries:$root/usr/$libraries" --list "$1" >"$scratch/loaded"
  while read -r name _ file _; do
    install -D "$file" "$tree/$libraries/$name"
  done < <(grep '^\s*lib.* => ' "$scratch/loaded")
}

# The right answers come from the same programs on the host's processor.
on_host() { load "$tree/$libraries" "$tree/bin/$1" "${@:2}"; }

"$here/../fetch-debs.sh" "$folder" "${packages[@]}"
mkdir -p "$tree"/{suite/expected,usr/lib/python3.11}

cp -R "$demo"/programs/{ssh,gpg}/{bin,lib} "$tree/"
add "$root/usr/lib/gcc/x86_64-linux-gnu/12/cc1" cc1
add "$root/usr/bin/python3.11" python3
add "$root/usr/sbin/nginx" nginx
add "$root/usr/bin/ab" ab
add "$root/usr/bin/cmp" cmp
add "$folder/os-operations" os-operations
add "$folder/floating-point" floating-point
python=usr/lib/python3.11
install -D -m 644 -t "$tree/$python/encodings" "$root/$python"/encodings/{__init__,aliases,utf_8}.py
install -m 644 "$root/$python/os.py" "$tree/$python/"
mkdir "$tree/$python/lib-dynload"

install "$here/autorun" "$tree/"
install -m 644 "$here/mixture.py" "$tree/suite/"
install -D -m 644 -t "$tree/suite/workloads" "$here"/workloads/*
for name in "${operations[@]}"; do ln -s os-operation "$tree/suite/workloads/$name"; done

(cd "$here/../demo" && gcc-12 -E -P sample_text.c) >"$tree/suite/source.i"
on_host cc1 -quiet -O2 -fpreprocessed "$tree/suite/source.i" -o "$tree/suite/expected/compiler"
PYTHONHOME=$root/usr on_host python3 -S "$here/mixture.py" 1 >"$tree/suite/expected/python"
on_host floating-point 1 >"$tree/suite/expected/floating-point"

# The demo guest has the C library already.
rm "$tree/$libraries/libc.so.6"
find "$tree" -exec touch --no-dereference --date=@0 {} +
{
  cat "$demo/initrd"
  cd "$tree"
  find . -print0 | LC_ALL=C sort -z |
    cpio --create --null --quiet --format=newc --reproducible --owner=+0:+0
} >"$folder/initrd.partial"
mv "$folder/initrd.partial" "$folder/initrd"

#!/bin/bash
# Usage: make-initrd.sh OUTPUT PACKAGE_ROOT SAMPLE_TEXT MODULE_FOLDER
# Packs the demo guest's file system as an uncompressed cpio archive, which boots fastest. Equal
# inputs give equal bytes.
set -euo pipefail
umask 022

output=$1 packages=$2 sample_text=$3 modules=$4
here=$(dirname "$0")
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
chmod 755 "$tree"

# add PATH: copies a file of Debian's to the same place, wherever the package keeps it.
add() {
  local from=$packages/$1
  [[ -e $from ]] || from=$packages/usr/$1
  install -D "$from" "$tree/$1"
}

mkdir "$tree"/{dev,etc,lib64,mnt,modules,proc,root,share,sys,tmp}
chmod 1777 "$tree/tmp"
for program in busybox bzip2 postmark sha256sum; do add "bin/$program"; done
for library in ld-linux-x86-64.so.2 libc.so.6 libresolv.so.2 libbz2.so.1.0; do
  add "lib/x86_64-linux-gnu/$library"
done
ln -s ../lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 "$tree/lib64/"
install "$sample_text" "$(dirname "$sample_text")"/{exercise-bpf,ghost-victim,use-file} "$tree/bin/"
install "$here/init" "$tree/init"
install "$here/poweroff" "$tree/bin/poweroff"
install "$here"/{mount-share,swap-out} "$tree/bin/"
mkdir "$tree/lib/drivers"
for driver in virtio{,_ring,_pci,_pci_legacy_dev,_pci_modern_dev,_blk,_net,-rng} cdrom isofs \
  {,net_}failover loop; do
  find "$packages" -name "$driver.ko" -exec cp -t "$tree/lib/drivers" {} + -o \
    -name "$driver.ko.xz" -exec cp -t "$tree/lib/drivers" {} +
done
find "$tree/lib/drivers" -name '*.xz' -exec unxz {} +
echo 'root:x:0:0:root:/root:/bin/sh' >"$tree/etc/passwd"
echo 'root:x:0:' >"$tree/etc/group"
find "$modules" -name '*.ko' -exec install -m 644 -t "$tree/modules" {} +

ln -s bzip2 "$tree/bin/bunzip2"
ln -s bzip2 "$tree/bin/bzcat"
libraries=$tree/lib/x86_64-linux-gnu
applets=$("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$tree/bin/busybox" --list)
for applet in $applets; do
  [[ -e $tree/bin/$applet ]] || ln -s busybox "$tree/bin/$applet"
done

find "$tree" -exec touch --no-dereference --date=@0 {} +
(cd "$tree" && find . -print0 | LC_ALL=C sort -z |
  cpio --create --null --quiet --format=newc --reproducible --owner=+0:+0) >"$output.partial"
mv "$output.partial" "$output"

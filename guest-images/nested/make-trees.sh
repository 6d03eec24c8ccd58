#!/bin/bash
# Usage: make-trees.sh FOLDER DEMO_GUEST
# Makes what the demo guest needs to run Linux guests of its own, from Debian's packages:
#   FOLDER/xen      xl, QEMU as its device model, and the drivers for FOLDER/dom0
#   FOLDER/dom0     Debian's plain kernel, unpacked, since the cloud flavour cannot be a dom0
#   FOLDER/qemu     QEMU for KVM
# Both trees hold the demo guest again, as /nested/vmlinuz and /nested/initrd.
set -euo pipefail
umask 022

mkdir -p "$1"
folder=$(realpath "$1") demo=$2
here=$(dirname "$0")
root=$folder/packages/root
readonly xen=usr/lib/xen-4.17 libraries=lib/x86_64-linux-gnu

kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
mapfile -t packages < <(apt-get -o Dir::State::status=/dev/null --no-install-recommends \
  --simulate install xen-utils-4.17 qemu-system-xen qemu-system-x86 | awk '/^Inst / { print $2 }')
"$here/../fetch-debs.sh" "$folder/packages" "$kernel" "${packages[@]}"

# add PATH...: copies each file into $tree, and then the libraries that it names.
add() {
  local path name from
  for path; do
    [[ ! -e $tree/$path ]] || continue
    install -D "$root/$path" "$tree/$path"
    for name in $(readelf --dynamic "$root/$path" 2>/dev/null |
      sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
      for from in {,usr/}$libraries/"$name"; do [[ ! -e $root/$from ]] || add "$from"; done
    done
  done
}

begin() {
  tree=$folder/$1
  rm -rf "$tree"
  install -D "$demo/vmlinuz" "$tree/nested/vmlinuz"
  install -D "$here/autorun" "$tree/nested/autorun"
  { cat "$demo/initrd" && echo autorun | cpio -D "$tree/nested" --quiet -o -H newc; } \
    >"$tree/nested/initrd"
  add usr/share/seabios/bios-256k.bin usr/share/qemu/{linuxboot,linuxboot_dma,kvmvapic}.bin \
    usr/share/qemu/keymaps/en-us \
    $libraries/libgcc_s.so.1
}

begin qemu
add usr/bin/qemu-system-x86_64

begin xen
add $xen/bin/{xl,xenstored,xenconsoled,xen-init-dom0} $xen/boot/hvmloader \
  usr/libexec/xen-qemu-system-i386
"$here/add-drivers.sh" "$tree" "$folder"/packages/debs/linux-image-*.deb \
  xen-privcmd xenfs xen-evtchn xen-gntdev
install -D "$here/run-domain" "$tree/bin/run-domain"

# Xen would take billions of instructions over it.
image=("$root"/boot/vmlinuz-*)
start=$(LC_ALL=C grep -obUaP -m 1 '\xfd7zXZ\x00' "${image[0]}" | awk -F: 'NR == 1 { print $1 }')
xz --decompress --single-stream < <(tail -c "+$((start + 1))" "${image[0]}") >"$folder/dom0"

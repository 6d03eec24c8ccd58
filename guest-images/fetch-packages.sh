#!/bin/bash
# Usage: fetch-packages.sh KERNEL FOLDER
# Downloads the Debian 12 packages of the demo guest and unpacks them in FOLDER/root; nothing is
# installed. KERNEL is a kernel package or meta-package, such as linux-image-cloud-amd64. Leaves
# FOLDER/vmlinuz, and FOLDER/headers to build modules against. Packages already in FOLDER/debs are
# used as they are, without the network.
set -euo pipefail
# shellcheck source=build-support/private-apt.sh
source "$(dirname "$0")/../build-support/private-apt.sh"

# Not busybox-static, which runs its own bzip2 and sha256sum in place of the real ones.
readonly user_packages=(busybox bzip2 coreutils libbz2-1.0 libc6 postmark
  # For programs/make-trees.sh.
  openssh-client libssl3 zlib1g libselinux1 libpcre2-8-0 libgssapi-krb5-2 libkrb5-3 libk5crypto3
  libkrb5support0 libcom-err2 libkeyutils1 dropbear-bin libcrypt1 libtomcrypt1 libtommath1 libgmp10
  gpg libgcrypt20 libgpg-error0 libassuan0 libsqlite3-0 libreadline8 libtinfo6
  openssh-server libwrap0 libaudit1 libpam0g libsystemd0 libcap-ng0 libcap2 liblzma5 libzstd1
  liblz4-1 libnsl2 libtirpc3 nginx w3m libgc1 libgpm2 ncurses-base)
# For --share, --net and swap-out.
readonly drivers=('*/virtio*.ko*' '*/*failover.ko*' '*/isofs.ko*' '*/cdrom.ko*' '*/loop.ko*')
kernel=$1
mkdir -p "$2"
folder=$(realpath "$2")

system_apt() { "$@"; }
fresh_apt() { private_apt "$folder/apt" "$@"; }

# dependencies APT PACKAGE PATTERN: the package's direct dependencies that match.
dependencies() {
  "$1" apt-cache depends --important "$2" | awk '$1 ~ /Depends:/ { print $2 }' | grep -E "$3"
}

download() {
  local apt=$1 image headers header_parts
  image=$(dependencies "$apt" "$kernel" '^linux-image-') || image=$kernel
  headers=${image/#linux-image-/linux-headers-}
  mapfile -t header_parts < <(dependencies "$apt" "$headers" '^linux-(headers|kbuild)-')
  rm -rf "$folder/partial"
  mkdir "$folder/partial"
  (cd "$folder/partial" && "$apt" apt-get -qq -o "APT::Sandbox::User=$(id -un)" download \
    "$image" "$headers" "${header_parts[@]}" "${user_packages[@]}") &&
    rm -rf "$folder/debs" && mv "$folder/partial" "$folder/debs"
}

download_with_system_lists() { host_is_guest_release && download system_apt 2>/dev/null; }

download_with_fresh_lists() {
  update_guest_lists "$folder/apt"
  download fresh_apt
}

unpack() {
  local package
  rm -rf "$folder/root"
  mkdir "$folder/root"
  for package in "$folder"/debs/*.deb; do
    case ${package##*/} in
      linux-image-*)
        dpkg-deb --fsys-tarfile "$package" |
          tar -x -C "$folder/root" --wildcards ./boot "${drivers[@]}" ;;
      *)
        dpkg-deb --fsys-tarfile "$package" | tar -x -C "$folder/root" --exclude=./usr/share ;;
    esac
  done
  local image=("$folder"/root/boot/vmlinuz-*)
  local headers=root/usr/src/linux-headers-${image[0]##*/vmlinuz-}
  # The headers expect to be installed in /usr/src.
  sed -i "s| /usr/src/| $folder/root/usr/src/|" "$folder/$headers/Makefile"
  ln -sfn "$headers" "$folder/headers"
  cp "${image[0]}" "$folder/vmlinuz"
}

is_complete() {
  local package
  for package in "${user_packages[@]}"; do
    compgen -G "$folder/debs/${package}_*.deb" >/dev/null || return
  done
}

if ! is_complete && ! download_with_system_lists && ! download_with_fresh_lists; then
  echo "fetch-packages: apt could not download $kernel, its headers and ${user_packages[*]}." >&2
  exit 1
fi
rm -rf "$folder/apt"
unpack

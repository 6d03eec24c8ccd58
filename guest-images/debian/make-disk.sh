#!/bin/bash
# Makes a small Debian 12 disk that boots by GRUB into systemd. It needs no root and no mounts.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

usage() {
  cat >&2 <<'END'
usage: make-disk.sh [--kernel PACKAGE]... [--package PACKAGE]... FOLDER

  --kernel    A kernel package or meta-package. Default: linux-image-amd64
  --package   A further package to install

Leaves in FOLDER:
  disk.img    The disk. In GRUB's menu, key 1 boots the first kernel, key 2 the second, and so on
  boot/       Its /boot, where PACKAGE.vmlinuz and PACKAGE.initrd link to each kernel's files
  packages/   The .deb files that were installed
  ssh-key     Root's key for ssh. On the console root needs no password
END
  exit 2
}

readonly base_packages=(systemd-sysv udev kmod procps openssh-server initramfs-tools zstd)
readonly sector_bytes=512 partition_sector=2048 spare_mebibytes=1024
readonly grub_images=/usr/lib/grub/i386-pc
here=$(dirname "$(realpath "$0")")

# The mirrors that this system uses, as a sources.list.
debian_sources() {
  # shellcheck disable=SC2016  # apt expands these
  apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' |
    awk '$3 ~ /^bookworm(-security|-updates)?$/ && $4 == "main" && !seen[$3]++'
}

install_packages() {
  ssh-keygen -q -t ed25519 -N '' -C root -f "$scratch/ssh-key"
  # The hooks may run as another user, who cannot read our files, so they come as an archive.
  tar -c -f "$scratch/settings.tar" --owner=0 --group=0 --mode=u=rwX,go=rX -C "$here/settings" .
  # shellcheck disable=SC2016  # mmdebstrap gives its hooks the new root as $1
  debian_sources | mmdebstrap --quiet --variant=apt \
    --include="${base_packages[*]} ${kernels[*]} ${packages[*]}" \
    --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' \
    --skip=essential/unlink --aptopt='APT::Keep-Downloaded-Packages "true"' \
    --essential-hook="tar-in '$scratch/settings.tar' /" \
    --customize-hook='chroot "$1" passwd --quiet --delete root' \
    --customize-hook='chroot "$1" systemctl --quiet enable systemd-networkd' \
    --customize-hook="tar-out /var/cache/apt/archives '$scratch/packages.tar'" \
    bookworm "$scratch/root.tar" -
  mkdir "$scratch/packages"
  tar -x -f "$scratch/packages.tar" --no-same-owner -C "$scratch/packages" --strip-components=1 \
    --wildcards '*.deb'
}

# The version of the kernel that a package holds or stands for.
kernel_version() {
  local depends
  depends=$(dpkg-query --admindir="$root/var/lib/dpkg" -W -f '${Depends}' "$1")
  if [[ $depends =~ ^linux-image-([^ ,]+) ]]; then
    echo "${BASH_REMATCH[1]}"
  else
    echo "${1#linux-image-}"
  fi
}

write_boot_menu() {
  local kernel version key=0
  mkdir -p "$root/boot/grub"
  echo 'set timeout=3' >"$root/boot/grub/grub.cfg"
  for kernel in "${kernels[@]}"; do
    version=$(kernel_version "$kernel") key=$((key + 1))
    ln -s "vmlinuz-$version" "$root/boot/$kernel.vmlinuz"
    ln -s "initrd.img-$version" "$root/boot/$kernel.initrd"
    cat >>"$root/boot/grub/grub.cfg" <<END
menuentry 'Debian, Linux $version' --hotkey=$key {
  linux /boot/vmlinuz-$version root=LABEL=root console=ttyS0 cryptomgr.notests
  initrd /boot/initrd.img-$version
}
END
  done
}

# Runs under fakeroot, which keeps the files' owners from tar to mke2fs.
make_file_system() {
  local mebibytes
  mkdir "$root"
  tar -x -f "$scratch/root.tar" --numeric-owner -C "$root"
  write_boot_menu
  install -D -m 600 "$scratch/ssh-key.pub" "$root/root/.ssh/authorized_keys"
  # mmdebstrap copies the host's.
  echo debian >"$root/etc/hostname"
  echo 'nameserver 10.0.2.3' >"$root/etc/resolv.conf"

  mebibytes=$(($(du -s -m "$root" | cut -f 1) + spare_mebibytes))
  truncate -s "$((mebibytes + 1))M" "$scratch/disk.img"
  echo "start=$partition_sector, type=linux, bootable" | sfdisk --quiet "$scratch/disk.img"
  mke2fs -q -t ext4 -L root -d "$root" -E "offset=$((partition_sector * sector_bytes))" \
    "$scratch/disk.img" "${mebibytes}M"
}

# As grub-install would: the boot code in the first sector, and the core image right after it.
make_bootable() {
  local disk=$scratch/disk.img
  grub-mkimage -O i386-pc -p '(hd0,msdos1)/boot/grub' -o "$scratch/core.img" \
    biosdisk part_msdos ext2 normal linux
  dd if="$grub_images/boot.img" of="$disk" bs=440 count=1 conv=notrunc status=none
  dd if="$scratch/core.img" of="$disk" bs=$sector_bytes seek=1 conv=notrunc status=none
}

arguments=("$@") kernels=() packages=()
while (($# > 1)); do
  case $1 in
    --kernel) kernels+=("$2") ;;
    --package) packages+=("$2") ;;
    *) usage ;;
  esac
  shift 2
done
[[ $# == 1 && $1 != -* ]] || usage
((${#kernels[@]} > 0)) || kernels=(linux-image-amd64)
folder=$(realpath -m "$1")
scratch=$folder/partial root=$folder/partial/root

if [[ -n ${MAKE_DISK_AS_FAKE_ROOT:-} ]]; then
  make_file_system
  exit
fi

rm -rf "$scratch"
mkdir -p "$scratch"
trap 'rm -rf "$scratch"' EXIT
install_packages
MAKE_DISK_AS_FAKE_ROOT=1 fakeroot "$0" "${arguments[@]}"
make_bootable
rm -rf "${folder:?}"/{boot,packages}
mv "$root/boot" "$scratch/packages" "$scratch/ssh-key" "$scratch/disk.img" "$folder/"

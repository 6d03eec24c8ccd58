#!/bin/bash
# Usage: integrity.sh SVA_EMU DISK_FOLDER RESULTS KERNEL_PACKAGE...
# Boots Debian into systemd on each kernel, with mmu, cfi and an allowlist of the disk's own packages.
# There must be no violation, and each digest in the list of the guest's IMA must be in ours.
set -euo pipefail

emulator=$1 disk=$(realpath "$2") results=$3/integrity
shift 3
mkdir -p "$results"
"$emulator" allowlist "$disk"/packages/*.deb -o "$results/allowlist"

# The digests in an ima-ng list. One of zeros marks a file that was open for writing.
digests() { awk '$1 == 10 && $5 != "boot_aggregate" && $4 !~ /:0+$/ { print $4 }' | sort -u; }

# With `uid=0` the guest's own policy would measure every file that root reads.
make_initrd() {
  local tree=$results/tree
  rm -rf "$tree"
  mkdir -p "$tree/conf/conf.d"
  cat >"$tree/conf/conf.d/ima" <<'END'
mount -t securityfs none /sys/kernel/security
printf 'measure func=%s\n' BPRM_CHECK MMAP_CHECK MODULE_CHECK >/sys/kernel/security/ima/policy
umount /sys/kernel/security
END
  cp "$disk/boot/$1.initrd" "$2"
  truncate --size=%4 "$2"
  (cd "$tree" && echo conf/conf.d/ima | cpio --create --quiet --format=newc) >>"$2"
}

for kernel in "$@"; do
  run=$results/$kernel
  rm -f "$run.db"
  make_initrd "$kernel" "$run.initrd"
  cat >"$run.toml" <<END
policies = "mmu,cfi"
cpus = 2
timeout = 1800
script = [
  { wait = "login: ", type = "root\n" },
  { wait = "# ", type = "systemctl is-system-running --wait; dmesg -n 1\n" },
  { wait = "# ", type = "cat /sys/kernel/security/ima/ascii_runtime_measurements; poweroff\n" },
]
integrity.allowlist = "allowlist"
expect.output = ["\nrunning\n", "boot_aggregate"]

[guest]
kernel = "$disk/boot/$kernel.vmlinuz"
initrd = "$kernel.initrd"
disks = "$disk/disk.img"
append = "root=LABEL=root console=ttyS0 cryptomgr.notests"
END
  "$emulator" test "$run.toml" --log "$run.db"
  "$emulator" replay "$run.db" 2>"$run.messages" | tr -d '\r' >"$run.console"
  digests <"$run.console" >"$run.theirs"
  "$emulator" log "$run.db" --ima-ng | digests >"$run.ours"
  missing=$(comm -23 "$run.theirs" "$run.ours" | wc -l)
  echo "$kernel: no violation; $(wc -l <"$run.ours") digests, $(wc -l <"$run.theirs") in the" \
    "guest's list, of which $missing are not ours"
  [[ $missing == 0 && $(wc -l <"$run.theirs") -ge 100 ]]
done

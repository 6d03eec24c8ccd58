#!/bin/bash
# Usage: integrity.sh SVA_EMU DISK_FOLDER RESULTS KERNEL_PACKAGE...
# Boots Debian into systemd on each kernel, with mmu, cfi and an allowlist of the disk's own packages.
# There must be no violation, and each digest in the list of the guest's IMA must be in ours. That
# includes files on an encrypted disk. Then the demo guest runs under integrity and ghost together.
set -euo pipefail

emulator=$1 disk=$(realpath "$2") results=$3/integrity
shift 3
mkdir -p "$results"
demo=$(realpath "$(dirname "$emulator")/guest-images/demo")

# The guest copies this file system to an encrypted device.
rm -rf "$results/plain" "$results/plain.img"
mkdir "$results/plain"
cp "$demo/use-file" "$results/plain/"
seq -f 'plain text %g' 50000 >"$results/plain/text"
/sbin/mke2fs -q -t ext4 -d "$results/plain" "$results/plain.img" 4M
"$emulator" allowlist "$disk"/packages/*.deb "$results/plain" -o "$results/allowlist"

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
  { wait = "# ", type = "dmsetup create secret --table '0 8192 crypt aes-xts-plain64 $(printf %064d 1) 0 /dev/vdb 0'\n" },
  { wait = "# ", type = "dd if=/dev/vdb of=plain; dd if=plain of=/dev/mapper/secret conv=fsync\n" },
  { wait = "# ", type = "dd if=/dev/vdb iflag=direct bs=1M | grep -q 'plain text' || echo encrypted\n" },
  { wait = "# ", type = "mount /dev/mapper/secret /mnt; /mnt/use-file protect /mnt/text && echo mapped\n" },
  { wait = "# ", type = "cat /sys/kernel/security/ima/ascii_runtime_measurements; poweroff\n" },
]
integrity.allowlist = "allowlist"
expect.output = ["\nrunning\n", "encrypted", "mapped", "boot_aggregate"]

[guest]
kernel = "$disk/boot/$kernel.vmlinuz"
initrd = "$kernel.initrd"
disks = ["$disk/disk.img", "plain.img"]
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
  grep -q "$(sha256sum <"$results/plain/text" | cut -c -64)" "$run.ours"
done

cat >"$results/ghost.toml" <<END
protect = ["/bin/use-file", "/bin/bzip2"]
commands = [
  "echo intact | bzip2 | bzip2 -d",
  "use-file protect /bin/bzip2 && echo listed",
  "echo >/tmp/other; use-file protect /tmp/other",
  "use-file generate",
]
integrity.allowlist = "$demo/allowlist"

[expect]
output = ["intact", "listed", "mprotect: Permission denied"]
forbidden = "4242"
violations = [{ rule = "unlisted-library" }, { rule = "anonymous-code" }]

[control]
output = "4242"
END
"$emulator" test "$results/ghost.toml"

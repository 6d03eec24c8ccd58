#!/bin/bash
# Usage: boot-matrix.sh SVA_EMU DISK_FOLDER RESULT_FOLDER [PATTERN]
# Boots each plain kernel of a disk from make-disk.sh in every way, under the default policies: up to
# the login prompt, through an ssh session, to power-off. PATTERN chooses rows by name, as 'xen-*' does.
set -euo pipefail

emulator=$1 disk=$2 results=$3 pattern=${4:-*}
readonly port=${SOAK_PORT:-22022} seconds=1800
readonly linux_options='root=LABEL=root cryptomgr.notests'
readonly complaints='WARNING: |BUG: |Call Trace|unchecked MSR|unstable|calibration failed|Xen WARN'
failures=0 rows=0 pid=''
mkdir -p "$results"
trap '[[ -z $pid ]] || kill "$pid"' EXIT

in_guest() {
  timeout "$seconds" ssh -F none -p "$port" -i "$disk/ssh-key" -o BatchMode=yes \
    -o IdentitiesOnly=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
    -o LogLevel=error root@127.0.0.1 "$1" </dev/null
}

await_login() {
  until grep -q -a 'debian login:' "$1"; do
    kill -0 "$pid" 2>/dev/null || return
    sleep 1
  done
}

# visit FILES EXPECTED: leaves the first fault in $verdict.
visit() {
  local files=$1 expected=$2 found
  await_login "$files.console" || { verdict='no login prompt' && return; }
  # shellcheck disable=SC2016  # the guest expands these
  found=$(in_guest 'state=$(systemctl is-system-running --wait)
    echo "$state $(uname -r) $(nproc) $(cat /sys/devices/system/clocksource/*/current_*)"
    systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff') ||
    { verdict='ssh failed' && return; }
  # shellcheck disable=SC2053  # it is a pattern
  [[ $found == $expected ]] || verdict="the guest says '$found'"
}

# row NAME CPUS EXPECTED KEYS OPTION...
row() {
  local name=$1-$2 cpus=$2 expected=$3 keys=$4 verdict=ok status=0 started=$SECONDS
  local files=$results/$name
  shift 4
  # shellcheck disable=SC2053  # it is a pattern
  [[ $name == $pattern ]] || return 0
  rm -f "$files".*
  printf %s "$keys" >"$files.keys"
  touch "$files.console"
  "$emulator" "$@" --cpus "$cpus" --net "user,forward=$port:22" --seed 1 --timeout "$seconds" \
    --log "$files.db" <"$files.keys" >"$files.console" 2>"$files.messages" &
  pid=$!
  visit "$files" "$expected"
  [[ $verdict == ok ]] || kill "$pid" 2>/dev/null || true
  wait "$pid" || status=$?
  pid=''

  if [[ $verdict == ok ]]; then
    if ((status != 0)); then
      verdict="exit status $status"
    elif grep -q -a -E "$complaints" "$files.console"; then
      verdict='the kernel complained'
    elif [[ $name == linux-* ]] && grep -q 'could not arm' "$files.messages"; then
      verdict='a policy did not arm'
    fi
  fi
  rows=$((rows + 1))
  [[ $verdict == ok ]] || failures=$((failures + 1))
  print_row "$name" "$(sed -n 's/.* \([0-9,]*\) instructions, state.*/\1/p' "$files.messages")" \
    $((SECONDS - started)) "$verdict"
}

print_row() { printf '%-40s %15s %8s  %s\n' "$@"; }

print_row guest-boot-CPUs instructions seconds result
mapfile -t versions < <(sed -n 's|.*/boot/vmlinuz-\([^ ]*\).*|\1|p' "$disk/boot/grub/grub.cfg")
for index in "${!versions[@]}"; do
  version=${versions[index]}
  # silence.sh boots the other flavours.
  [[ $version != *-cloud-* && $version != *-rt-* ]] || continue
  for cpus in 1 4; do
    row "linux-$version-direct" "$cpus" "running $version $cpus tsc" '' --disk "$disk/disk.img" \
      --kernel "$disk/boot/vmlinuz-$version" --initrd "$disk/boot/initrd.img-$version" \
      --append "$linux_options console=ttyS0"
    row "linux-$version-grub" "$cpus" "running $version $cpus tsc" $((index + 1)) \
      --guest "$disk/disk.img"
  done
done

version=${versions[0]}
for xen in "$disk"/boot/xen-*.gz; do
  [[ -e $xen ]] || continue
  row "$(basename "$xen" .gz)-direct" 2 "running $version 2 *" '' --disk "$disk/disk.img" \
    --kernel "$xen" --append 'console=com1 dom0_mem=512M' \
    --module "$disk/boot/vmlinuz-$version $linux_options console=hvc0" \
    --initrd "$disk/boot/initrd.img-$version"
done

echo "$((rows - failures)) passed, $failures failed. Consoles and logs are in $results."
((rows > 0 && failures == 0))

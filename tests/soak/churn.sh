#!/bin/bash
# Usage: churn.sh SVA_EMU GUEST_FOLDER RESULTS [MINUTES]
# Has the demo guest start and end processes for an hour, with the default policies and recording.
# Fails if the emulator's memory grows or its rate falls: see churn.awk.
set -euo pipefail

here=$(realpath "$(dirname "$0")")
emulator=$(realpath "$1") guest=$(realpath "$2")
seconds=$(awk -v minutes="${4:-60}" 'BEGIN { print minutes * 60 }')
readonly ram_kib=$((384 * 1024))
mkdir -p "$3"
cd "$3"
rm -rf churn.db* cache samples console

# Fresh copies put the same code in other frames, and ASLR puts it at other addresses.
cat >autorun <<'END'
cd /tmp
sample-text 20000 >input
sum=$(sha256sum <input) words=$(wc -w <input)
while :; do
  cp /bin/busybox /bin/bzip2 /bin/sha256sum .
  [ "$(./bzip2 <input | ./bzip2 -d | ./sha256sum)" = "$sum" ] || echo WRONG
  [ "$(./busybox sort input | ./busybox awk '{ n += NF } END { print n }')" = $words ] || echo WRONG
  for _ in 1 2 3 4 5 6 7 8; do ./busybox sh -c '(true) & /bin/true; wait' & done
  wait
  rm busybox bzip2 sha256sum
  echo round
done
END
{ cat "$guest/initrd" && echo autorun | cpio --create --quiet --format=newc; } >initrd

# Prints the CPU seconds of the guest's thread, and the MB that are resident beyond guest RAM.
sample() {
  awk -v ram="$ram_kib" '
    FILENAME ~ /schedstat/ { seconds = $1 / 1e9 }
    $1 == "Size:" { is_ram = $2 >= ram && $2 < ram * 1.125 }
    $1 == "Rss:" && !is_ram { resident += $2 }
    END { if (resident) print seconds, resident * 1024 / 1e6 }' "/proc/$1"/{schedstat,smaps}
}

mkfifo console
XDG_CACHE_HOME=$PWD/cache "$emulator" --kernel "$guest/vmlinuz" --initrd initrd \
  --append 'console=ttyS0 quiet' --memory $((ram_kib / 1024)) --log churn.db --stats \
  --timeout "$seconds" </dev/null >console 2>messages &
pid=$!
trap 'kill "$pid" 2>/dev/null || true' EXIT
while read -r line; do
  [[ $line == round* ]] || { echo "churn: the guest said: ${line@Q}" >&2 && exit 1; }
  sample "$pid" 2>/dev/null || true
done <console >samples
wait "$pid" || true
trap - EXIT

cat messages
if [[ $(sqlite3 churn.db 'SELECT exit_reason FROM runs') != timeout ]] ||
  ! grep -q '^sva-emu: 0 violations' messages || grep -q 'could not arm' messages; then
  echo "churn: the guest did not run cleanly until its time was up" >&2
  exit 1
fi
awk -f "$here/churn.awk" samples

#!/bin/bash
# Usage: dma.sh SVA_EMU DEMO_GUEST HEAVY_IO RESULTS [ROWS [SCALE]]
# Runs protected and plain programs under heavy disk, swap and network traffic, with VT-d off and on.
# A row passes if all data is right, nothing is logged, and the run replays. ROWS is a pattern.
set -euo pipefail

emulator=$1 guest=$2 program=$3 results=$4 rows=${5:-*} scale=${6:-2}
here=$(dirname "$0")
echo_bytes=$((scale * 8000000))
port=${SOAK_PORT:-22023}
status=0
pid=
trap '[ -z "$pid" ] || kill "$pid" 2>/dev/null' EXIT

# Only once the guest listens, so that nothing else on the host is ever spoken to.
exchange() {
  until grep -qsa 'heavy-io listens' "$folder/console"; do
    kill -0 "$pid" 2>/dev/null || return 1
    sleep 0.2
  done
  exec 3<>"/dev/tcp/127.0.0.1/$port" || return
  "$guest/sample-text" "$echo_bytes" >&3 &
  head -c "$echo_bytes" <&3 | cmp - <("$guest/sample-text" "$echo_bytes")
  local result=$?
  exec 3>&-
  return "$result"
}

figure() { tr -d '\r' <"$folder/console" | awk -v name="$1" '$1 == name { print $2 }'; }

# why_failed DOMAIN: prints nothing if the row passed.
why_failed() {
  local problem
  exchange || echo 'the network data was wrong'
  wait "$pid" || echo "the status was $?"
  pid=
  problem=$(grep -a FAILED "$folder/console") && echo "$problem"
  [[ $(grep -ac ' is correct' "$folder/console") == 5 ]] || echo 'a program did not finish'
  [[ $(figure domain) == "$1" ]] || echo "the disk's domain was not $1"
  [[ $(figure pswpin) -gt 10000 ]] || echo 'the guest hardly swapped'
  "$emulator" replay "$folder/log.db" >/dev/null 2>"$folder/replay" || echo 'the replay failed'
}

# row NAME DOMAIN KERNEL_OPTIONS [OPTION...]
row() {
  # shellcheck disable=SC2053
  [[ $1 == $rows ]] || return 0
  folder=$results/dma-$1
  rm -rf "$folder"
  mkdir -p "$folder/share"
  cp "$program" "$here/dma-guest.sh" "$folder/share/"
  truncate -s 256M "$folder/swap.img" "$folder/files.img"
  # Without init_on_alloc, a page that a device is given still holds what it did when it was freed.
  echo "sh /share/dma-guest.sh $scale $echo_bytes; poweroff" >"$folder/keys"
  "$emulator" --kernel "$guest/vmlinuz" --initrd "$guest/initrd" --cpus 2 --memory 160M \
    --append "console=ttyS0 cryptomgr.notests init_on_alloc=0 $3" --disk "$folder/swap.img" \
    --disk "$folder/files.img" --share "$folder/share" --net "user,forward=$port:7" \
    --policy mmu,ghost,iommu --protect /bin/heavy-io --log "$folder/log.db" --timeout 3600 "${@:4}" \
    <"$folder/keys" >"$folder/console" 2>"$folder/messages" &
  pid=$!
  why_failed "$2" >"$folder/problems" || true
  if [[ -s $folder/problems ]]; then
    echo "FAIL $1: $(paste -sd ';' "$folder/problems"); see $folder"
    status=1
  else
    echo "PASS $1: $(figure mebibytes) MiB on the disks, $(figure pswpout) pages swapped out and" \
      "$(figure pswpin) in, $echo_bytes bytes echoed"
  fi
}

row no-iommu none ''
row lazy DMA-FQ 'intel_iommu=on' --iommu
row strict DMA 'intel_iommu=on iommu.strict=1' --iommu
row pass-through identity 'intel_iommu=on iommu=pt' --iommu
if [[ ! -v folder ]]; then
  echo "no row matches $rows" >&2
  exit 2
fi
exit "$status"

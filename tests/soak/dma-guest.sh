#!/bin/sh
# Usage, in the demo guest: dma-guest.sh SCALE ECHO_BYTES
# The guest's half of dma.sh. /dev/vda is for swap, and /dev/vdb for files.
scale=$1
dmesg -n 4
cp /share/heavy-io /bin/heavy-io
cp /share/heavy-io /bin/plain-io
mkswap /dev/vda >/dev/null && swapon /dev/vda
mke2fs -b 4096 /dev/vdb >/dev/null && mount -t ext4 /dev/vdb /mnt

heavy-io echo 7 "$2" &
heavy-io direct /mnt/protected $((300 * scale)) &
plain-io direct /mnt/plain $((300 * scale)) &
heavy-io swap 128 "$scale" &
# Freed page tables and modules come back as the page cache, which the disk then writes to.
(
  sample-text 2000000 >/mnt/text
  expected=$(sample-text 2000000 | md5sum)
  for _ in $(seq $((10 * scale))); do
    insmod /modules/harmless.ko && rmmod harmless
    for _ in $(seq 10); do env true; done
    sync && echo 1 >/proc/sys/vm/drop_caches
    [ "$(md5sum </mnt/text)" = "$expected" ] || echo 'FAILED: the page cache'
  done
  echo 'the page cache is correct'
) &
wait

dmesg | grep -E 'DMAR.*fault|I/O error|Out of memory' | sed 's/^/FAILED: /'
awk '/^pswp/ { print $1, $2 }' /proc/vmstat
echo "domain $(cat /sys/block/vda/device/../iommu_group/type 2>/dev/null || echo none)"
awk '$3 ~ /^vd[ab]$/ { sectors += $6 + $10 } END { print "mebibytes", int(sectors / 2048) }' \
  /proc/diskstats

#!/bin/bash
# Usage: ghost.sh SVA_EMU PROGRAMS RESULTS [ROUNDS]
# Runs stock ssh, bzip2 and gpg and a program with many threads at once, all protected, on four CPUs
# and with too little memory. Passes if each result is right, nothing is logged, and the kernel has
# really swapped and moved pages. PROGRAMS is the demo guest's folder of trees.
set -euo pipefail

emulator=$(realpath "$1") programs=$(realpath "$2") rounds=${4:-3}
mkdir -p "$3"
cd "$3"
readonly threads='8 96 6'
truncate -s 1G swap.img

cat >work.sh <<'END'
rounds=$1 threads=$2
cd /tmp
mkswap /dev/vda >/dev/null && swapon /dev/vda
echo 100 >/proc/sys/vm/swappiness
echo always >/sys/kernel/mm/transparent_hugepage/enabled
sample-text 2000000 >input
ssh-keygen -q -t ed25519 -N '' -f key && start-ssh-server key.pub
eval $(ssh-agent) && ssh-add -q key
gpg='gpg -q --batch --no-autostart --pinentry-mode loopback --passphrase x --s2k-count 65536'
mkdir -m 700 /root/.gnupg

with_bzip2() { bzip2 <input | bzip2 -d | cmp - input; }
with_gpg() { $gpg -c <input | $gpg -d | cmp - input; }
with_ssh() { ssh localhost cat <input | cmp - input; }
with_threads() { [ "$(ghost-threads $threads)" = "$(cat /expected)" ]; }
repeat() {
  for _ in $(seq $rounds); do with_$1 || { echo "WRONG: $1"; return; }; done
  echo $1 >>right
}

while sleep 0.2; do echo 1 >/proc/sys/vm/compact_memory; done &
for program in bzip2 gpg ssh threads; do repeat $program & workers="$workers $!"; done
wait $workers
echo "right:" $(sort right)
for counter in pswpout pswpin pgmigrate_success; do grep "^$counter [1-9]" /proc/vmstat; done
END
# shellcheck disable=SC2086  # several arguments
"$programs/ghost/bin/ghost-threads" $threads >expected

cat >ghost.toml <<END
protect = ["/bin/bzip2", "/bin/gpg", "/bin/ssh", "/bin/ssh-add", "/bin/ssh-agent", "/bin/ssh-keygen",
           "/bin/ghost-threads"]
cpus = 4
memory = "192M"
timeout = 3600
commands = ["sh /work.sh $rounds '$threads'"]
guest.disks = ["swap.img"]

[files]
"/work.sh" = "work.sh"
"/expected" = "expected"
"/bin/" = "$programs/gpg/bin"
"/lib/" = "$programs/gpg/lib"
"/bin/ghost-threads" = "$programs/ghost/bin/ghost-threads"
"/" = "$programs/ssh"

[expect]
output = ["right: bzip2 gpg ssh threads", "pswpout", "pswpin", "pgmigrate_success"]
forbidden = ["WRONG", "Out of memory"]
END
rm -f ghost.db
"$emulator" test ghost.toml --log ghost.db

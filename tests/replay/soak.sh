#!/bin/bash
# Records runs of the demo guest while keys and TCP traffic arrive at random moments, ends each in a
# random way, and replays it. Runs alternate between 1 and 4 CPUs, and replays between the engines.
# Usage, in the build folder: soak.sh [RUNS [SEED]]
set -euo pipefail

runs=${1-4}
seed=${2-1}
RANDOM=$seed
emulator=$PWD/sva-emu
guest=$PWD/guest-images/demo
folder=$(mktemp -d)
cd "$folder"
pid=
trap '[ -z "$pid" ] || kill -KILL "$pid" 2>/dev/null' EXIT

commands=(
  'ls -l /proc/self/ | wc'
  'head -c 16 /dev/urandom | od -x'
  'sample-text 60000 | bzip2 | sha256sum &'
  'cat /proc/interrupts /proc/uptime'
  'sleep 0.02; date'
  'insmod /modules/harmless.ko; rmmod harmless'
  'insmod /modules/patch_syscall.ko'
)

fail() {
  echo "FAIL run $run: $1; see $folder"
  tail -n 5 messages replay-messages 2>/dev/null
  exit 1
}

dawdle() { sleep "0.0$((RANDOM % 4))$((RANDOM % 10))"; }

# False if the emulator ends first.
await() {
  until grep -qsaF "$1" console; do
    kill -0 "$pid" 2>/dev/null || return 1
    sleep 0.02
  done
}

boot() {
  echo 'nc -ll -p 7 -e cat & until netstat -ltn | grep -q :7; do :; done; echo up"date"d' |
    "$emulator" --kernel "$guest/vmlinuz" --initrd "$guest/initrd" --memory 256M --cpus "$1" \
      --append 'console=ttyS0 cryptomgr.notests' --net user --timeout 600 --log boots.db \
      --save "$1.snap" --save-on updated >console 2>messages || fail "no boot on $1 CPUs"
}

# The guest answers only once the port is ours, so nothing else on the host is ever spoken to.
start() {
  local tries
  for tries in {1..20}; do
    port=$((20000 + (RANDOM + $$) % 10000))
    rm -f keys console run.db*
    mkfifo keys
    "$emulator" --restore "$1.snap" --net "user,forward=$port:7" --timeout 600 --log run.db \
      <>keys >console 2>messages &
    pid=$!
    exec 3<>keys
    echo 'echo list"eni"ng' >&3
    await listening && return
    wait "$pid" || true
  done
  fail "no start in $tries tries"
}

type_slowly() {
  local text=$1 size
  while [ -n "$text" ]; do
    size=$((1 + RANDOM % 20))
    printf %s "${text:0:size}" >&3
    text=${text:size}
    dawdle
  done
}

# Runs beside the typing. Each exchange must come back whole.
make_traffic() {
  local size
  RANDOM=$1
  for _ in 1 2 3; do
    size=$((1 + RANDOM % 30000))
    head -c $size /dev/urandom >sent
    exec 4<>"/dev/tcp/127.0.0.1/$port"
    cat sent >&4
    dawdle
    timeout 300 head -c $size <&4 | cmp -s sent || return 1
    exec 4>&-
  done
}

record() {
  start "$1"
  local traffic_seed=$RANDOM status=0
  make_traffic "$traffic_seed" &
  local traffic=$!
  for _ in 1 2 3; do type_slowly "${commands[RANDOM % ${#commands[@]}]}"$'\n'; done
  wait $traffic || fail 'the guest did not echo what was sent to it'
  case $((RANDOM % 5)) in
    0) ending=TERM ;;
    1) ending=KILL ;;
    *) ending=poweroff ;;
  esac
  if [ $ending = poweroff ]; then type_slowly $'poweroff -f\n'; else kill -$ending "$pid"; fi
  wait "$pid" 2>/dev/null || status=$?
  pid=
  case $ending:$status in
    poweroff:[01] | TERM:3 | KILL:137) ;;
    *) fail "status $status after $ending" ;;
  esac
}

replay() {
  "$emulator" replay run.db --engine "$1" >replayed 2>replay-messages || fail 'the replay failed'
  if [ "$ending" = KILL ]; then
    # Either may hold a little that the other never got to.
    grep -qa listening replayed || fail 'the replay stopped short'
    cmp -s -n "$(stat -c %s console replayed | sort -n | head -n 1)" console replayed
  else
    cmp -s console replayed
  fi || fail 'the consoles differ'
}

run=0
boot 1
boot 4
if ((runs > 4)); then
  for boot in 1 2; do
    "$emulator" replay boots.db --run $boot >replayed 2>replay-messages || fail 'a boot diverged'
  done
fi
engines=(interp jit)
for ((run = 1; run <= runs; ++run)); do
  cpus=$((run % 2 == 1 ? 1 : 4))
  engine=${engines[(run - 1) / 2 % 2]}
  record $cpus
  replay "$engine"
  read -r keys frames < <(sqlite3 -separator ' ' run.db \
    'SELECT sum(kind = 1), sum(kind = 4) FROM inputs')
  ((keys > 0 && frames > 0)) || fail 'keys or frames are missing from the journal'
  echo "PASS run $run: $cpus CPUs, $keys console inputs, $frames frames, $ending, on $engine"
done
echo "$runs of $runs runs replayed exactly (seed $seed)"
rm -rf "$folder"

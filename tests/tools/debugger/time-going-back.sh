#!/bin/bash
# usage: time-going-back.sh SVA-EMU LOG
# Runs the log's last run to its end under gdb, then times moves to 40 places all over it, and a
# reverse-stepi at each. Prints the median and the longest, in wall time and in sva-emu's CPU time.
set -euo pipefail

scratch=$(mktemp -d)
"$1" replay "$2" --gdb 0 >/dev/null 2>"$scratch/messages" &
emulator=$!
trap 'kill "$emulator" 2>/dev/null || true; rm -rf "$scratch"' EXIT
until place=$(grep -so '127.0.0.1:[0-9]*' "$scratch/messages"); do
  kill -0 "$emulator" || { cat "$scratch/messages" && exit 2; }
  sleep 0.1
done
end=$(sqlite3 "$2" 'SELECT instructions FROM runs ORDER BY id DESC LIMIT 1')
start=$(sqlite3 "$2" 'SELECT min(instruction) FROM digests WHERE run_id = (SELECT max(id) FROM runs)')

note() { echo "shell echo $1 \$(date +%s.%N) \$(cut -d' ' -f14,15 /proc/$emulator/stat) >>$scratch/times"; }
{
  printf '%s\n' "target remote $place" "monitor violations off" "$(note start)" continue "$(note first-pass)"
  for ((i = 1; i <= 40; i++)); do
    printf '%s\n' "monitor goto $((start + (end - start) * (i * 17 % 41) / 41))" continue "$(note goto)" \
      reverse-stepi "$(note reverse-stepi)"
  done
  echo "shell grep VmHWM /proc/$emulator/status >$scratch/memory"
} >"$scratch/commands"
gdb -nx -batch -x "$scratch/commands" >"$scratch/output" 2>&1 || { cat "$scratch/output" && exit 2; }

echo "$((end - start)) instructions; $(xargs <"$scratch/memory")"
awk -v hz="$(getconf CLK_TCK)" 'NR > 1 { print $1 "/wall", $2 - wall; print $1 "/cpu", ($3 + $4 - cpu) / hz }
  { wall = $2; cpu = $3 + $4 }' "$scratch/times" | sort -k1,1 -k2g |
  awk '{ times[$1, ++count[$1]] = $2 } END { for (name in count)
    printf "%-20s median %.2f s, longest %.2f s\n", name, times[name, int((count[name] + 1) / 2)], times[name, count[name]] }' |
  sort

#!/bin/bash
# The include check accepts what the rules allow, and names each line that breaks one.
set -euo pipefail

checker=$(realpath "$(dirname "$0")/../../build-support/check-includes.sh")
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
status=0

put() { mkdir -p "$tree/$(dirname "$1")" && echo "#include $2" >"$tree/$1"; }

# expect accepted|refused FILE HEADER
expect() {
  local report verdict=accepted
  put "$2" "$3"
  report=$("$checker" "$tree") || verdict=refused
  if [[ $verdict != "$1" || ($verdict == refused && $report != "$2:1: "*) ]]; then
    echo "$2 including $3 should be $1, but was $verdict: $report"
    status=1
  fi
  rm "$tree/$2"
}

put cpu-model/bus.h '<cstdint>'
put cpu-model/shim.h '"config.h"'
put cpu-model/core.h '"cpu-model/shim.h"'

expect accepted tools/a.cc '"emulator/machine.h"'
expect accepted emulator/a.cc '"cpu-model/bus.h"'
expect accepted monitors/a.cc '"sva/policy.h"'
expect refused cpu-model/a.cc '<emulator/machine.h>'
expect refused cpu-model/a.cc '"emulator/machine.h"'
expect refused emulator/deep/a.h '"monitors/host.h"'
expect refused emulator/a.cc '"sva/policy.h"'
expect refused emulator/a.cc '"../tools/run.h"'
expect refused emulator/a.cc '"tests/emulator/fake.h"'

expect accepted emulator/devices/ide/a.cc '"emulator/memory/dma.h"'
expect accepted emulator/devices/board.h '"emulator/memory/gate.h"'
expect refused emulator/devices/ide/a.cc '"emulator/memory/gate.h"'
expect refused emulator/devices/a.h '"emulator/memory/ram.h"'

expect accepted policies/mmu/a.cc '"sva/policy.h"'
expect accepted policies/mmu/a.cc '"policies/mmu/frames.h"'
expect accepted policies/a.cc '"policies/mmu/mmu.h"'
expect refused policies/mmu/a.cc '"policies/cfi/stack.h"'
expect refused policies/mmu/a.cc '"monitors/host.h"'
expect refused monitors/sva/policy.h '"cpu-model/bus.h"'

expect accepted cpu-model/a.cc '<llvm/IR/Module.h>'
expect accepted cpu-model/a.cc '"cpu-model/core.h"'
expect refused tools/a.cc '<llvm/IR/Module.h>'
expect refused emulator/a.cc '"bochs.h"'
expect refused emulator/a.cc '"cpu-model/core.h"'

expect accepted tests/cpu-model/a.cc '"cpu-model/core.h"'
expect accepted tests/policies/a.cc '"monitors/host.h"'
expect refused tests/cpu-model/a.cc '"emulator/machine.h"'
exit "$status"

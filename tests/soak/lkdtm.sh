#!/bin/bash
# Usage: lkdtm.sh SVA_EMU DEMO_GUEST SHARE RESULT_FOLDER [CASE_PATTERN]
# Runs the cases of lkdtm.expected, each with no policy, with mmu alone and with cfi alone.
set -euo pipefail

emulator=$1 guest=$2 share=$3 results=$4/lkdtm pattern=${5:-.}
readonly policies=(mmu cfi)
# Nothing is read-only, and nothing refuses to run. LKDTM's copies of a function would lose their
# way to a return thunk, so those go too.
declare -rA defences=(
  [open]='rodata=off clearcpuid=nx,smep,smap mitigations=off'
  [stock]=''
)
failures=0
rm -rf "$results"
mkdir -p "$results"

# emulate NAME KEYS OPTION...
emulate() {
  local files=$results/$1 keys=$2
  shift 2
  "$emulator" "$@" --timeout 600 --log "$files.db" <<<"$keys" >"$files.console" 2>"$files.messages"
}

# The policies are on from the start, so loading LKDTM is tested too.
boot() {
  local kernel=$1
  [[ ! -e $results/$kernel.snap ]] || return 0
  # shellcheck disable=SC2016  # for the guest's shell
  emulate "$kernel" 'insmod /share/props.ko && insmod /share/lkdtm.ko && echo $((1 + 1)) loaded || poweroff -f' \
    --kernel "$guest/vmlinuz" --initrd "$guest/initrd" --memory 256M --seed 1 --share "$share" \
    --append "console=ttyS0 cryptomgr.notests ${defences[$kernel]}" \
    --policy "$(IFS=, && echo "${policies[*]}")" \
    --save "$results/$kernel.snap" --save-on '2 loaded' || {
    echo "LKDTM: the $kernel kernel did not load it cleanly. See $results/$kernel.*" >&2
    exit 1
  }
}

# outcome CASE KERNEL EVIDENCE POLICY: "worked" or "stopped", and then each rule that was broken.
outcome() {
  local name=$1.$4 status=0
  emulate "$name" "sh /share/provoke $1; poweroff -f" --restore "$results/$2.snap" --policy "$4" ||
    status=$?
  if ((status > 1)) || ! grep -q "Performing direct entry $1" "$results/$name.console" ||
    ! grep -q 'the guest carries on' "$results/$name.console"; then
    echo "did not finish"
    return
  fi
  grep -qF "$3" "$results/$name.console" && echo -n worked || echo -n stopped
  sqlite3 "$results/$name.db" "SELECT DISTINCT ' ' || rule FROM violations ORDER BY id" | tr -d '\n'
}

row() { printf '%-21s %-8s %-15s %-15s %s\n' "$@" | sed 's/ *$//'; }

row case control "${policies[@]}" ''
while IFS='|' read -r name kernel evidence mmu_rule cfi_rule note; do
  [[ $name =~ $pattern ]] || continue
  boot "$kernel"
  declare -A rules=([none]=- [mmu]=$mmu_rule [cfi]=$cfi_rule)
  cells=()
  for policy in none "${policies[@]}"; do
    rule=${rules[$policy]} wanted=worked
    [[ $rule == - ]] || wanted="stopped $rule"
    seen=$(outcome "$name" "$kernel" "$evidence" "$policy")
    if [[ $seen == "$wanted" ]]; then
      cells+=("$rule")
    else
      cells+=(FAILED)
      note+="${note:+; }with $policy: '$seen', not '$wanted'"
      failures=$((failures + 1))
    fi
  done
  [[ ${cells[0]} != - || $evidence == XFAIL* ]] || cells[0]=works
  row "$name" "${cells[@]}" "$note"
done < <(sed '/^#/d; s/ *| */|/g' "$(dirname "$0")/lkdtm.expected")

echo "$failures failed. Consoles and logs are in $results."
((failures == 0))

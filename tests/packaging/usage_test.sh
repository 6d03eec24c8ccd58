#!/bin/bash
# The man page and the completions have every command and option that --help has, and bash completes
# with them. Runs in the build folder.
set -euo pipefail
# shellcheck source=tests/packaging/checks.sh
source "$(dirname "$0")/checks.sh"
PATH=$PWD:$PATH
cd "$scratch"

sva-emu print man-page | sed 's/\\-/-/g; s/\\f[BIR]//g' >page.1
sva-emu print zsh-completion >_sva-emu
# shellcheck disable=SC1090  # it has only now been written
source <(sva-emu print bash-completion)

# offers WORD...: what bash offers for the last of these words, on one line.
offers() {
  local COMP_WORDS=(sva-emu "$@") COMP_CWORD=$# COMPREPLY=()
  _sva_emu sva-emu "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
  echo "${COMPREPLY[*]}"
}

# expect OFFERS WORD...
expect() {
  local offered
  offered=$(offers "${@:2}")
  [[ $offered == "$1" ]] || fail "for 'sva-emu ${*:2}' bash offers '$offered', not '$1'"
}

commands=$(sva-emu --help | sed -n '/^Other commands/,/^$/s/^  \([a-z]*\) .*/\1/p' | paste -s -d " ")
[[ $commands == 'demo test log '* ]]
expect "$commands" ''

for command in '' $commands; do
  options=$(sva-emu ${command:+"$command"} --help |
    sed -nE 's/^  (-[a-z],)?(--[a-z0-9-]+).*/\2/p' | paste -s -d " ")
  [[ $options == '--help --'* || $command == print ]]
  expect "$options" ${command:+"$command"} --
  start=${command:+".SS sva-emu $command"}
  in_man=$(sed -n "/^${start:-.SH OPTIONS}\$/,/^\.S[HS] /p" page.1 |
    sed -nE '/^\.TP/ { n; s/^(-[a-z], )?(--[a-z0-9-]+).*/\2/p }' | paste -s -d " ")
  [[ $in_man == "$options" ]] || fail "the man page has '$in_man' for '$command', not '$options'"
  in_zsh=$(sed -n "/^  '$command')/,/;;\$/p" _sva-emu |
    sed -nE "s/^ *'\*(--[a-z0-9-]+).*/\1/p" | paste -s -d " ")
  [[ $in_zsh == "$options" ]] || fail "zsh has '$in_zsh' for '$command', not '$options'"
done

mkdir 'my folder'
touch 'my file' my_rule.cc
expect 'replay report' rep
expect 'interp' --engine i
expect 'lockstep' test --engine = l
expect 'mmu,cfi' --policy mmu,c
expect 'mmu,my_rule.cc' --policy mmu,my_
expect 'my file' --audit --kernel 'my fi'
expect 'my folder' --share my
expect 'my file' log --json 'my fi'
expect '' --timeout ''
expect '' --audit de
expect 'patch-syscall' demo patch-sys
expect 'kernel-headers' print k

gives 2 "did you mean 'man-page'?" sva-emu print man-pages
gives 2 'name one of data-folder' sva-emu print

#!/bin/bash
# Usage: run-session.sh PAGE
# Does what a reader of this Markdown page would, in one shell in the current folder: saves each
# named file, types each command of a console block, and types what follows "guest# " at the guest's
# prompt. A command must print what the page shows, and succeed unless the next one is `echo $?`.
set -uo pipefail

checker_folder=$(dirname "$(realpath "$0")")
page=$1
steps=$(mktemp -d)
readonly checker_folder page steps
trap 'rm -rf "$steps"' EXIT

# type_into_guest STEP
type_into_guest() {
  local text prompts=0
  [[ -f $1.typed ]] || return 0
  # A restored guest printed its prompt before it was saved.
  if grep -q -e --restore -e --live "$1.command"; then echo; fi
  while IFS= read -r text; do
    prompts=$((prompts + 1))
    until (($(grep -ac 'guest# ' "$1.stdout") >= prompts)); do
      [[ -f $1.command && ! -f $1.ended ]] || return 0
      sleep 0.05
    done
    printf '%s\n' "$text"
  done <"$1.typed"
}

# fail STEP REASON
fail() {
  echo "$page:$(<"$1.line"): $2"
  echo "\$ $(<"$1.command")"
  tail -n 100 "$1.stdout" "$1.stderr"
  exit 1
}

with_status() { return "$1"; }

awk -v steps="$steps" -f "$checker_folder/split-session.awk" "$page" || exit
compgen -G "$steps/*.command" >/dev/null || { echo "$page: it has no session" && exit 1; }

last_step='' last_status=0
for step in "$steps"/*.line; do
  step=${step%.line}
  if [[ -f $step.name ]]; then
    cp "$step.content" "$(<"$step.name")" || exit
    continue
  fi
  step_command=$(<"$step.command")
  [[ $last_status == 0 || $step_command == 'echo $?' ]] || break
  touch "$step.shown" "$step.stdout"
  { with_status "$last_status"; eval "$step_command"; } \
    < <(type_into_guest "$step") >>"$step.stdout" 2>"$step.stderr"
  last_status=$? last_step=$step
  touch "$step.ended"
  difference=$(awk -f "$checker_folder/match-output.awk" "$step".{shown,stdout,stderr}) ||
    fail "$step" "$difference"
  echo "ok: $step_command"
done
[[ $last_status == 0 ]] || fail "$last_step" "its status was $last_status"

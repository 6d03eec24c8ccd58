#!/bin/bash
# Usage: check-references.sh TOP_FOLDER BUILD_FOLDER
# Names each link, anchor, command, option, demo, make target and path in the manual that does not
# exist, and each page that the README leaves out.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$2")
cd "$1"

declare -A exists=()
learn() {
  local name
  while read -r name; do exists[$1 $name]=1; done
}

# learn_options COMMAND, from its help. Descriptions may name options of other commands.
learn_options() {
  local options
  options=$(grep -oE '^  -[^ ]+' | grep -oE -e '--?[a-z][a-z0-9-]*')
  learn "option $1" <<<"$options"
  learn 'option any' <<<"$options"
}

help=$("$build/sva-emu" --help)
learn_options run <<<"$help"
while read -r command; do
  learn command <<<"$command"
  learn_options "$command" < <("$build/sva-emu" "$command" --help)
done < <(sed -nE '/^Other commands/,/^$/ s/^  ([a-z-]+) .*/\1/p' <<<"$help")
# Each start of a demo's name stands for a family.
learn demo < <("$build/sva-emu" demo --list | awk '{ do print $1; while (sub(/-[^-]*$/, "", $1)) }')
learn target < <(sed -nE 's/^([a-z][a-z0-9 -]*):([^=].*)?$/\1/p' "$build/Makefile" | tr ' ' '\n')
learn path < <(sed -nE 's/^([a-z/-]+)\$\(EXEEXT\):.*/\1/p' "$build/Makefile") # even if not built
while read -r kind name; do learn "$kind" <<<"$name"; done < <(grep '^[a-z]' "$here/not-ours.txt")

references=$(awk -f "$here/list-references.awk" README.md docs/*.md)
learn anchor < <(awk '$3 == "anchor" { print $1 "#" $4 }' <<<"$references")

# leads_somewhere PAGE LINK
leads_somewhere() {
  local file=${2%%#*}
  if [[ -z $file ]]; then
    file=$1
  elif [[ $1 == docs/* ]]; then
    [[ $file == ../* ]] && file=${file#../} || file=docs/$file
  fi
  [[ $1 != README.md ]] || exists[listed $file]=1
  [[ -e $file && ($2 != *#* || -n ${exists[anchor $file#${2#*#}]:-}) ]]
}

status=0
while read -r page line kind name; do
  case $kind in
    anchor) ;;
    link) leads_somewhere "$page" "$name" ;;
    path) [[ -e $name || -e $build/$name || -n ${exists[path $name]:-} ]] ;;
    *) [[ -n ${exists[$kind $name]:-} ]] ;;
  esac || { echo "$page:$line: no such $kind: $name" && status=1; }
done <<<"$references"
for page in docs/*.md; do
  [[ -n ${exists[listed $page]:-} ]] || { echo "README.md: no link to $page" && status=1; }
done
((status == 0)) || echo "What belongs to another program goes in tests/manual/not-ours.txt."
exit "$status"

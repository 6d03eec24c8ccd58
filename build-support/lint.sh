#!/bin/bash
# Usage: lint.sh BUILD_FOLDER [FILE...]
# Runs clang-format, shellcheck, the include rules and clang-tidy on these files, or on all of ours.
# clang-tidy takes each file's flags from the build, which must be up to date, and skips files that
# passed and have not been compiled again since.
set -euo pipefail

build=$(realpath "$1")
shift
top=$(realpath "$(dirname "$0")/..")
files=()
for file in "$@"; do files+=("$(realpath --relative-to="$top" "$file")"); done
cd "$top"

# Lists the source tree. Without git, a build in the source tree would be listed too.
our_files() {
  git ls-files --cached --others --exclude-standard 2>/dev/null ||
    find bootstrap .ci .clang-tidy build-support cpu-model emulator guest-images monitors packaging \
      policies tests tools -type f
}

matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

shell_scripts() {
  local file
  for file in "${files[@]}"; do
    if [[ $file == *.sh ]] || head -n 1 "$file" | grep -aqE '^#!/.*[/ ](ba)?sh$'; then
      echo "$file"
    fi
  done
}

# Prints "SOURCE OBJECT FLAGS" for each source, from a dry run in which they all seem new.
compile_commands() {
  local source prefix options=()
  prefix=$(sed -n 's/^srcdir = //p' "$build/Makefile")
  for source in "$@"; do options+=(-W "$source" -W "$prefix/$source"); done
  # shellcheck disable=SC2016  # the backquotes are Automake's
  make -C "$build" --dry-run --keep-going V=1 CXX=%compile% PRECOMPILED= "${options[@]}" \
    lint-objects |
    sed -e ':join' -e '/\\$/ { N; s/\\\n//; b join }' |
    sed -E 's/`test -f [^`]*`//; s/ -MT [^ ]+ -MD -MP -MF [^ ]+//' |
    sed -nE 's/.*%compile% (.*) -c -o ([^ ]+) +([^ ]+\.cc).*/\3 \2 \1/p' |
    awk -v prefix="$prefix/" 'index($1, prefix) == 1 { $0 = substr($0, length(prefix) + 1) }
                              !seen[$1]++'
}

# Passes on the lines of "SOURCE OBJECT FLAGS" whose source has not passed since it was compiled.
not_yet_passed() {
  local source object flags stamp
  while read -r source object flags; do
    stamp=$build/lint/$source.passed
    [[ -f $build/$object && $stamp -nt $build/$object && $stamp -nt $settings_changed ]] ||
      echo "$source $object $flags"
  done
}

# tidy "SOURCE,SOURCE,... FLAGS". A batch that fails is halved, since its sources may only clash.
tidy() {
  local list flags sources source report others='' status=0
  read -r list flags <<<"$1"
  IFS=, read -r -a sources <<<"$list"
  for source in "${sources[@]:1}"; do others+=" -include '$top/$source'"; done
  if report=$(cd "$build" &&
    eval "clang-tidy-19 --quiet '$top/${sources[0]}' -- $flags -w $others" 2>&1); then
    for source in "${sources[@]}"; do install -D /dev/null "$build/lint/$source.passed"; done
  elif ((${#sources[@]} == 1)); then
    grep -v ' warnings generated\.$' <<<"$report"
    status=1
  else
    local half=$((${#sources[@]} / 2))
    tidy "$(IFS=, && echo "${sources[*]:0:half}") $flags" || status=1
    tidy "$(IFS=, && echo "${sources[*]:half}") $flags" || status=1
  fi
  return "$status"
}

tidy_all() {
  local sources commands source status=0
  mapfile -t sources < <(matching '\.cc$')
  ((${#sources[@]} > 0)) || return 0
  commands=$(compile_commands "${sources[@]}")
  mkdir -p "$build/lint"
  export build top settings_changed=$build/lint/settings
  our_files | grep -E '(^|/)\.clang-tidy$' | xargs cat >"$settings_changed.new"
  cmp -s "$settings_changed"{.new,} || mv "$settings_changed"{.new,}
  export -f tidy
  for source in "${sources[@]}"; do
    grep -q "^$source " <<<"$commands" || { echo "$source: no rule compiles this" && status=1; }
  done
  # shellcheck disable=SC2016  # the inner shell expands it
  printf '%s\n' "${sources[@]}" |
    awk 'NR == FNR { wanted[$1]; next } $1 in wanted' - <(echo "$commands") |
    not_yet_passed | awk -f build-support/batch-sources.awk |
    xargs -r -d '\n' -n 1 -P "$(nproc)" bash -c 'tidy "$1"' tidy || status=1
  return "$status"
}

if ((${#files[@]} == 0)); then
  while read -r file; do [[ ! -f $file ]] || files+=("$file"); done < <(our_files)
fi

failed=()
matching '\.(c|cc|h)$' | xargs -r clang-format-19 --dry-run --Werror || failed+=(clang-format)
shell_scripts | xargs -r shellcheck --external-sources || failed+=(shellcheck)
build-support/check-includes.sh || failed+=(includes)
tidy_all || failed+=(clang-tidy)
if ((${#failed[@]} > 0)); then
  echo "lint: failed: ${failed[*]}" >&2
  exit 1
fi
echo "lint: clean"

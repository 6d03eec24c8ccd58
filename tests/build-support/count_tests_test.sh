#!/bin/bash
# The closing count follows GoogleTest's cases, and no kind of failure slips through it.
set -euo pipefail

counter=$(dirname "$0")/../../build-support/count-tests.sh
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
mkdir "$build/tests"

# record NAME RESULT [LINE...]
record() {
  echo ":global-test-result: $2" >"$build/tests/$1.trs"
  printf '%s\n' "${@:3}" >"$build/tests/$1.log"
}

# expect STATUS LAST_LINE [FAILED_STAGE...]
expect() {
  local output status=0
  output=$("$counter" "$build" "${@:3}") || status=$?
  [[ $status == "$1" && ${output##*$'\n'} == "$2" ]] && return
  echo "wanted '$2' and status $1, but got status $status after: ${output##*$'\n'}"
  exit 1
}

expect 1 '0 passed, 0 failed'
record script PASS
record cases PASS '[       OK ] A.b (0 ms)' '[       OK ] A.c (3 ms)' '[  SKIPPED ] A.d (0 ms)'
expect 0 '3 passed, 0 failed'
expect 1 '3 passed, 1 failed' lint
expect 1 '3 passed, 1 failed' 'make check'
record wrong FAIL '[  FAILED  ] B.a (1 ms)' '[  FAILED  ] B.a'
expect 1 '3 passed, 1 failed' 'make check'
record crash FAIL '[       OK ] C.a (0 ms)' '[ RUN      ] C.b'
expect 1 '4 passed, 2 failed' 'make check'

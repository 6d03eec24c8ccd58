#!/bin/bash
# Usage: count-tests.sh BUILD_FOLDER [FAILED_STAGE...]
# After `make check`: prints the logs of what failed, then "N passed, N failed". A GoogleTest
# program counts as its cases, and any other test as one. A failed stage counts as one failure,
# unless it is `make check` and a test accounts for it. Succeeds if tests ran and nothing failed.
set -euo pipefail

build=$1
shift
passed=0 failed=0 skipped=0

# cases LOG VERDICT. GoogleTest repeats its failures at the end, but without their times.
cases() { grep -acE "^\[ +$2 +\] .* \([0-9]+ ms\)$" "$1" || true; }

while IFS= read -r -d '' result; do
  log=${result%.trs}.log
  good=$(cases "$log" OK) bad=$(cases "$log" FAILED) left_out=$(cases "$log" SKIPPED)
  case $(sed -n 's/^:global-test-result: //p' "$result") in
    PASS) ((good + bad + left_out > 0)) || good=1 ;;
    SKIP) left_out=1 ;;
    *)
      ((bad > 0)) || bad=1
      echo "==== $log"
      grep -avE '^\[ +OK +\]' "$log" | tail -n 200 || true
      ;;
  esac
  passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + left_out))
done < <(find "$build/tests" -name '*.trs' -print0 | sort -z)

failed_tests=$failed
for stage in "$@"; do
  echo "Failed: $stage"
  [[ $stage == "make check" && $failed_tests -gt 0 ]] || failed=$((failed + 1))
done
((skipped == 0)) || echo "$skipped skipped"
echo "$passed passed, $failed failed"
((passed > 0 && failed == 0))

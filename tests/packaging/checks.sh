# shellcheck shell=bash
# Source this for a scratch folder in $scratch, and for checks that say what went wrong.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "${BASH_SOURCE[0]}: failed at line $LINENO" >&2' ERR

fail() {
  echo "$1" >&2
  exit 1
}

# gives STATUS TEXT COMMAND...
gives() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output == *"$2"* ]] ||
    fail "'${*:3}' should give $1 and '$2', but gave $status and: $output"
}

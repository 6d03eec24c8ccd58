#!/bin/bash
# Each check of the manual passes a right page, and fails one with a single fault in it.
# shellcheck disable=SC2016  # the pages have backquotes and dollars
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir docs tools

# expect CHECK PAGE EDIT COMPLAINT: with that edit by sed, the check fails and says so.
expect() {
  local output
  cp "$2" original
  sed -i "$3" "$2"
  if output=$("$1" 2>&1) || [[ $output != *"$4"* ]]; then
    echo "after $3, wanted a failure with '$4', but got: $output"
    exit 1
  fi
  mv original "$2"
}

cat >session.md <<'END'
```toml
# note.toml
answer = 42
```

```console
$ cat note.toml
...
answer = 42
$ echo at 0x1234, after 1,000 steps \
    && echo 'a warning' >&2 && echo done
at 0xabc, after 2,500,000 steps
a ...ing
done
$ printf 'guest# '; read -r text; echo "$text"; echo "${text^^}"; false
guest# hello
HELLO
$ echo $?
1
```
END
session() { "$here/run-session.sh" session.md; }
session
expect session session.md '3s/42/43/' 'session.md:7: it did not print, in its place: answer = 42'
expect session session.md '/^\.\.\.$/d' 'did not print, in its place: answer = 42'
expect session session.md 's/^a \.\.\.ing/a ...ed/' 'did not print, in its place: a ...ed'
expect session session.md '/^a \.\.\.ing/d' 'printed more than the page shows'
expect session session.md '/^done/d' 'printed more than the page shows'
expect session session.md 's/^guest# hello/guest# bye/' 'did not print, in its place: HELLO'
expect session session.md 's/^1$/0/' 'did not print, in its place: 0'
expect session session.md '/^\$ echo \$?/,/^1$/d' 'its status was 1'
expect session session.md 's/^\$ echo \$?/$ echo 1/' 'its status was 1'
expect session session.md '/^\$ cat/d' 'output without a command'
expect session session.md 's/^```console/```sh/' 'it has no session'

echo '[A page](docs/page.md#the-mmu-policy)' >README.md
cat >docs/page.md <<'END'
## The `mmu` policy

[Up](../README.md), [here](#the-mmu-policy), `--audit`, `tools/` and `sva-emu
explain LOG`.

    make -C build soak-replay

```sh
sva-emu demo cfi-call hypervisor
./sva-emu replay run.db \
  --live
```
END
references() { "$here/check-references.sh" . "$build"; }
references
expect references README.md 's/#the-mmu/#a-mmu/' 'README.md:1: no such link: docs/page.md#a-mmu'
expect references README.md 's/(.*)//' 'no link to docs/page.md'
expect references docs/page.md 's/README/READ/' 'docs/page.md:3: no such link: ../READ.md'
expect references docs/page.md 's/(#the-mmu/(#a-mmu/' 'no such link: #a-mmu-policy'
expect references docs/page.md 's/--audit/--edit/' 'no such option: any --edit'
expect references docs/page.md 's/--live/--kernel/' 'no such option: replay --kernel'
expect references docs/page.md 's/^explain/excuse/' 'no such command: excuse'
expect references docs/page.md 's/cfi-call/cfi-fall/' 'no such demo: cfi-fall'
expect references docs/page.md 's/soak-replay/soak-relay/' 'no such target: soak-relay'
expect references docs/page.md 's,tools/,tools/gone.cc,' 'no such path: tools/gone.cc'

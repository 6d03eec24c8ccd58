#!/bin/bash
# Uses the installed sva-emu that is on the PATH as a newcomer would, in an empty folder. It needs
# nothing of the source tree but checks.sh, and no root.
set -euo pipefail
# shellcheck source=tests/packaging/checks.sh
source "$(dirname "$0")/checks.sh"
unset MAKEFLAGS
cd "$scratch"

data=$(sva-emu print data-folder)
for file in man/man1/sva-emu.1 bash-completion/completions/sva-emu doc/sva-emu/docs/campaigns.md; do
  compgen -G "$data/../$file*" >/dev/null || fail "$file is not installed"
done

gives 0 'PASS patch-syscall' sva-emu demo

cp -R "$data/template" mine
chmod -R u+w mine
gives 0 'PASS cases/example.toml' mine/ci.sh
gives 0 'failures="0"' cat mine/results/example.xml
gives 0 'results/example.db,1,2,' grep ',mmu,rodata-write,denied,' mine/results/violations.csv
sed -i '1i audit = true' mine/cases/example.toml
gives 2 'FAIL cases/example.toml' mine/ci.sh

cp "$data/examples/guard_credentials.cc" my_rule.cc
cat >own.toml <<'END'
policies = "my_rule.cc"
commands = ["insmod /modules/patch_cred.ko && echo 'module loaded'"]
expect.output = "module loaded"
expect.violations = [{ policy = "guard-credentials", rule = "overwrite", action = "denied" }]
END
gives 0 'PASS own.toml' sva-emu test own.toml

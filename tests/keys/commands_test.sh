#!/bin/bash
# `sva-emu keygen` and `sign` as a user runs them, with a TPM that is swtpm on a socket of our own;
# and libghost and signed programs on the host, where nobody answers them. Runs in the build folder.
set -euo pipefail

built=$PWD/guest-images/programs/built
PATH=$PWD:$PATH
scratch=$(mktemp -d)
tpm_process=
stop_tpm() { [[ -z $tpm_process ]] || { kill "$tpm_process" && wait "$tpm_process"; } || true; }
trap 'stop_tpm; rm -rf "$scratch"' EXIT
trap 'echo "failed at line $LINENO" >&2' ERR
cd "$scratch"
export XDG_STATE_HOME=$scratch/home

# gives STATUS TEXT COMMAND...
gives() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output == *"$2"* ]] && return
  echo "'${*:3}' should give $1 and '$2', but gave $status and: $output" >&2
  exit 1
}

# start_tpm FOLDER
start_tpm() {
  stop_tpm
  rm -f tpm tpm.ctrl
  mkdir -p "$1"
  swtpm socket --tpm2 --tpmstate "dir=$1" --flags not-need-init,startup-clear \
    --server type=unixio,path=tpm --ctrl type=unixio,path=tpm.ctrl 2>swtpm.log &
  tpm_process=$!
  until [[ -S tpm && -S tpm.ctrl ]]; do kill -0 "$tpm_process" && sleep 0.05; done
}

cp "$built"/ghost-{services,threads} .
gives 2 'there is no machine key' sva-emu sign ghost-threads -o signed
fingerprint=$(umask 0 && sva-emu keygen)
gives 0 600 stat -c %a home/sva-emu/machine-key
gives 0 700 stat -c %a home/sva-emu
gives 2 'would be lost' sva-emu keygen
gives 0 "$fingerprint" sva-emu keygen --show
[[ $(sva-emu keygen --state other) != "$fingerprint" ]]
chmod 640 other/machine-key
gives 2 'must be 0600' sva-emu sign --state other ghost-threads -o signed
chmod 600 other/machine-key
truncate -s -4 other/machine-key
gives 2 'is damaged' sva-emu keygen --show --state other
gives 2 'is not a folder' sva-emu keygen --state ghost-threads

sum=$(./ghost-threads 3 1 10)
gives 0 'libc.so.6' sva-emu sign ghost-threads -o signed
gives 0 "$sum" ./signed 3 1 10
gives 0 .sva.signature readelf --sections --wide signed
gives 0 '' sva-emu sign --encrypt ghost-threads -o hidden
gives 126 'This program is encrypted' ./hidden 3 1 10
gives 2 'signed already' sva-emu sign signed -o twice
gives 2 'would be overwritten' sva-emu sign ghost-threads -o .
gives 2 'need a folder' sva-emu sign ghost-threads ghost-services -o signed
gives 2 'not an x86-64 ELF' sva-emu sign other/machine-key -o never
gives 2 'is a library' sva-emu sign "$built/libghost-malloc.so" -o never
gives 2 'which is not under other' sva-emu sign ghost-threads --root other -o never
gives 2 'and a key has 32' sva-emu sign ghost-threads --key signed -o never
gives 2 'remove it first' sva-emu sign ghost-threads -o home/sva-emu/machine-key
gives 2 'another application key' sva-emu sign ghost-threads --application mail -o signed
# Signing again keeps the key, or the third would be refused.
gives 0 signed sva-emu sign ghost-threads --application mail -o named
gives 0 signed sva-emu sign ghost-services -o named
gives 0 signed sva-emu sign ghost-threads --application mail -o named
[[ ! -e never && ! -e twice ]]

gives 0 'ghost memory is absent' ./ghost-services
gives 0 'no key: Function not implemented' ./ghost-services key
for ghosting in 0 1; do
  preloaded=(env "GHOSTING=$ghosting" "LD_PRELOAD=$built/libghost-malloc.so")
  gives 0 'the heap works' "${preloaded[@]}" ./ghost-services heap
  gives 0 "$sum" "${preloaded[@]}" ./ghost-threads 3 1 10
done

tcti=swtpm:path=$scratch/tpm
gives 2 'cannot be reached' sva-emu keygen --state sealed --tpm "$tcti"
start_tpm first
fingerprint=$(sva-emu keygen --state sealed --tpm "$tcti")
gives 1 '' grep secret sealed/machine-key
# More often than a TPM has room for objects that were left behind.
for _ in 1 2 3 4; do gives 0 "$fingerprint" sva-emu keygen --show --state sealed; done
start_tpm second
gives 2 'does not unseal' sva-emu sign --state sealed ghost-threads -o never
start_tpm first
gives 0 "$fingerprint" sva-emu keygen --show --state sealed
gives 2 'not signed with this machine key' sva-emu sign --state sealed ghost-threads -o signed
gives 0 'signed' sva-emu sign --state sealed ghost-threads -o by-tpm

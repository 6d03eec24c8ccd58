#!/bin/bash
# Usage: make-trees.sh FOLDER PACKAGE_ROOT BUILT
# Makes a tree in FOLDER for each `begin` below: programs that are too large for the demo guest's
# initrd, each with every library that it needs. A test case adds a tree with its [files]. BUILT
# holds libghost and our own programs.
set -euo pipefail
umask 022

folder=$1 packages=$2 built=$3
here=$(dirname "$0")
readonly libraries=lib/x86_64-linux-gnu

# add FILE PATH: copies the file into $tree, and then the libraries that it names.
add() {
  local name from
  [[ ! -e $tree/$2 ]] || return 0
  install -D "$1" "$tree/$2"
  for name in $(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    for from in "$built" "$packages/$libraries" "$packages/usr/$libraries"; do
      [[ ! -e $from/$name ]] || break
    done
    add "$from/$name" "$libraries/$name"
  done
}

# The source tree may be read-only, or private.
add_settings() { cp -R "$here/../routing/$1/." "$tree" && chmod -R u+w,go+rX "$tree"; }

begin() {
  tree=$folder/$1
  rm -rf "$tree"
  install -D "$packages/$libraries/ld-linux-x86-64.so.2" "$tree/lib64/ld-linux-x86-64.so.2"
}

begin ssh
for program in bin/ssh{,-add,-agent,-keygen} bin/dropbearkey sbin/dropbear; do
  add "$packages/usr/$program" "bin/${program#*/}"
done
add "$built/libghost-ssh.so" lib/libghost-ssh.so
install "$here/start-ssh-server" "$tree/bin/"

begin sshd
add "$packages/usr/sbin/sshd" sbin/sshd
add "$packages/usr/bin/ssh" bin/ssh
add_settings sshd

begin web
add "$packages/usr/sbin/nginx" sbin/nginx
add "$packages/usr/bin/w3m" bin/w3m
install -D -m 644 "$packages/lib/terminfo/x/xterm" "$tree/lib/terminfo/x/xterm"
add_settings web
cp "$tree/etc/nginx/certificate.pem" "$tree/root/.w3m/trusted.pem"

begin routing
for program in call-latency routing-honest; do add "$built/$program" "bin/$program"; done
install -D -m 644 -t "$folder/routes" "$here"/../routing/routes/*

begin gpg
add "$packages/usr/bin/gpg" bin/gpg

begin sort
add "$packages/usr/bin/sort" bin/gnu-sort

begin channels
for program in channel-victim page-edges random-access; do add "$built/$program" "bin/$program"; done

begin ghost
for program in ghost-{honest,services,threads}; do add "$built/$program" "bin/$program"; done
add "$built/libghost-malloc.so" lib/libghost-malloc.so

#!/bin/bash
# Usage: make-deb.sh ROOT VERSION GUEST_DEBS...
# Packs ROOT, where `make install prefix=/usr` has put sva-emu, as a Debian package in the current
# folder, which is the build's. GUEST_DEBS are the folders of packages that the guests were made of.
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
root=$(realpath "$1")
# A package for a newer Debian counts as newer.
version=$2+deb$(cut -d . -f 1 /etc/debian_version | tr -cd '[:alnum:]')
shift 2
mapfile -t guest_debs < <(find "$@" -name '*.deb' | sort)
docs=$root/usr/share/doc/sva-emu
maintainer="${DEBFULLNAME:-The sva-emu authors} <${DEBEMAIL:-sva-emu@example.invalid}>"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "make-deb: $1" >&2
  exit 1
}

# The build tools of the guest's kernel run on the host too.
library_packages() {
  mkdir "$scratch/debian"
  printf 'Source: sva-emu\n\nPackage: sva-emu\nArchitecture: amd64\n' >"$scratch/debian/control"
  (cd "$scratch" && CC=gcc-12 dpkg-shlibdeps -O --warnings=0 "$root/usr/bin/sva-emu" \
    "$root"/usr/share/sva-emu/demo/headers/{scripts/mod/modpost*,tools/objtool/objtool*}) |
    sed -n 's/^shlibs:Depends=//p'
}

# Which a user's policy is compiled against.
standard_headers_package() {
  local header
  header=$("$CXX" -x c++ -M - <<<'#include <cstddef>' | grep -oE '[^ ]+/cstddef')
  dpkg-query --search "$(realpath "$header")" | cut -d : -f 1
}

source_packages() {
  local package
  for package in "${guest_debs[@]}"; do
    # shellcheck disable=SC2016  # dpkg-deb expands these
    dpkg-deb --show --showformat '${source:Package} (= ${source:Version})\n' "$package"
  done | sort -u | paste -s -d , | sed 's/,/, /g'
}

add_third_party_notices() {
  local package folder
  mkdir "$scratch/notices" "$docs/third-party"
  for package in "${guest_debs[@]}"; do
    [[ ${package##*/} != linux-headers-* ]] || continue # slow to unpack, and the same as kbuild's
    dpkg-deb --fsys-tarfile "$package" | tar -x -C "$scratch/notices" --wildcards './usr/share/doc/*'
  done
  for folder in "$scratch"/notices/usr/share/doc/*; do
    # Some only link to another package's. For GCC's that is not among them, but the host has it.
    package=$(basename "$(readlink -m "$folder")")
    [[ -d $folder ]] || folder=/usr/share/doc/$package
    install -m 644 "$folder/copyright" "$docs/third-party/$package.copyright"
  done
  install -m 644 /usr/share/doc/libcli11-dev/copyright "$docs/third-party/cli11.copyright"
  sed '/\*\/$/q' bochs/source/cpu/softfloat3e/f32_div.c >"$docs/third-party/softfloat.copyright"
}

add_documents() {
  rm "$docs/LICENSE"
  ln -s ../../common-licenses/LGPL-2.1 "$docs/LICENSE"
  install -m 644 "$here/copyright" "$docs/"
  install -D -m 644 "$here/lintian-overrides" "$root/usr/share/lintian/overrides/sva-emu"
  printf 'sva-emu (%s) unstable; urgency=medium\n\n  * %s\n\n -- %s  %s\n' "$version" \
    'Built from the source tree, whose history lists the changes.' "$maintainer" \
    "$(date --rfc-email --date="@${SOURCE_DATE_EPOCH:-$(date +%s)}")" >"$docs/changelog"
  gzip -9n "$docs/changelog" "$root"/usr/share/man/man1/*.1
}

add_control() {
  local libraries headers sources control
  mkdir "$root/DEBIAN"
  libraries=$(library_packages)
  headers=$(standard_headers_package)
  sources=$(source_packages)
  control=$(<"$here/control.in")
  control=${control/@VERSION@/"$version"}
  control=${control/@MAINTAINER@/"$maintainer"}
  control=${control/@SIZE@/"$(du -sk --apparent-size "$root" | cut -f 1)"}
  control=${control/@LIBRARIES@/"$libraries"}
  control=${control/@STANDARD_HEADERS@/"$headers"}
  echo "${control/@BUILT_USING@/"$sources"}" >"$root/DEBIAN/control"
  (cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
}

command -v dpkg-shlibdeps >/dev/null || fail "dpkg-dev is missing; ./bootstrap deb installs it."
[[ $("$root/usr/bin/sva-emu" print data-folder) == "$root/usr/share/sva-emu" ]] ||
  fail "the package needs the demo guest, and a build with no other folder than --prefix chosen."

strip --remove-section=.comment "$root/usr/bin/sva-emu"
rm -rf "$root/usr/share/sva-emu/suite/bochs" # only there if it was asked for, with its own needs
add_documents
add_third_party_notices
add_control
dpkg-deb --root-owner-group -Zxz -z1 --build "$root" "sva-emu_${version}_amd64.deb"

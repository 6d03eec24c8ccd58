#!/bin/sh
# Unpacks and patches Bochs's processor into FOLDER, and gathers its sources into a few large
# translation units, which compile several times faster than hundreds of small ones.
#
# usage: prepare.sh TARBALL FOLDER
set -eu
export LC_ALL=C

here=$(cd "$(dirname "$0")" && pwd)
tarball=$1
out=$2/source
full=$2/unpacked

rm -rf "$out" "$full"
mkdir -p "$out/misc" "$full" "$2/units"
tar -xf "$tarball" -C "$full" --strip-components=1
for change in "$here"/patches/*.patch; do
  patch --quiet --fuzz=0 -d "$full" -p1 <"$change"
done

# Protection keys, CET, SVM, AMX and user interrupts stay out: no model that we offer has them.
if ! (cd "$full" && ./configure --with-nogui --enable-cpu-level=6 --enable-x86-64 --enable-smp \
  --enable-vmx=2 --enable-avx --enable-evex --enable-x86-debugger --enable-long-phy-address \
  --disable-logging --disable-assert-checks --disable-stats --disable-show-ips --disable-plugins \
  --disable-configurable-msrs --disable-large-ramfile --disable-docbook --disable-readline \
  --disable-cdrom >configure.out 2>&1); then
  cat "$full/configure.out" >&2
  exit 1
fi

for kept in bochs.h config.h cpu logio.h misc/bswap.h osdep.h param_names.h; do
  mv "$full/$kept" "$out/$kept"
done
mv "$full/instrument/stubs/instrument.h" "$out/no_instrumentation.h"
rm -rf "$full"
cd "$out"

# What cpu-model/core does instead: the loop, the decoded-code cache and the memory fast paths.
rm cpu/cpu.cc cpu/icache.cc cpu/access2.cc cpu/stack.cc cpu/faststring.cc cpu/debugstuff.cc
# SoftFloat's header has these inline as well.
(cd cpu/softfloat3e && rm s_add128.c s_sub128.c s_eq128.c s_l[et]128.c s_countLeadingZeros[13]?.c \
  s_mul128By32.c s_mul64ByShifted32To128.c s_shiftRightJam[36]*.c s_shortShift*.c)

redirect() {
  shim=$1
  shift
  for header in "$@"; do
    mkdir -p "$(dirname "$header")"
    echo "#include \"cpu-model/bochs/$shim\"" >"$header"
  done
}
redirect hooks.h instrument.h
redirect lazy_flags.h cpu/lazy_flags.h
redirect no_icache.h cpu/icache.h
redirect models.def cpudb.h
redirect services.h pc_system.h iodev/iodev.h memory/memory-bochs.h bx_debug/debug.h gui/gui.h
redirect parameters.h gui/siminterface.h gui/paramtree.h

# unit NAME PRELUDE FILE...
unit() {
  name=$1
  prelude=$2
  shift 2
  for file in "cpu-model/bochs/$prelude" "$@"; do
    case $file in *.cc) echo "#undef LOG_THIS" ;; esac
    echo "#include \"$file\""
  done >"../units/$name.cc"
}

integer=$(echo cpu/arith*.cc cpu/bit*.cc cpu/bmi*.cc cpu/data_xfer*.cc cpu/logical*.cc \
  cpu/mult*.cc cpu/shift*.cc cpu/stack[0-9]*.cc cpu/crc32.cc cpu/ctrl_xfer64.cc cpu/flag_ctrl*.cc \
  cpu/load.cc cpu/wide_int.cc)
vector=$(echo cpu/sse*.cc cpu/avx/avx.cc cpu/avx/avx2.cc cpu/avx/avx_pfp.cc cpu/avx/avx_cvt.cc \
  cpu/avx/avx_fma.cc)
# These use names that their neighbours use too.
clashing="cpu/sha512.cc cpu/fpu/fyl2x.cc"
others() {
  for file in "$@"; do
    case " $integer $vector $clashing " in *" $file "*) ;; *) echo "$file" ;; esac
  done
}

# The lists are split into words on purpose; no name in them has a space.
# shellcheck disable=SC2046,SC2086
{
  # The memory fast paths share a unit with the handlers, so that they are inlined.
  unit integer unit_prelude.h cpu-model/core/linear_access.h $integer
  unit vector unit_prelude.h cpu-model/core/linear_access.h $vector
  unit system unit_prelude.h cpu-model/core/linear_access.h $(others cpu/*.cc)
  unit wide unit_prelude.h $(others cpu/avx/*.cc)
  unit x87 unit_prelude.h $(others cpu/fpu/*.cc)
  unit clashing unit_prelude.h $clashing
  unit decoder unit_prelude.h cpu/decoder/fetchdecode32.cc cpu/decoder/fetchdecode_opmap_*.cc
  unit decoder64 unit_prelude.h cpu/decoder/fetchdecode64.cc
  unit models unit_prelude.h cpu/cpudb/intel/corei7_haswell_4770.cc \
    cpu/cpudb/intel/broadwell_ult.cc cpu/cpudb/intel/corei7_skylake-x.cc
  unit softfloat softfloat_prelude.h cpu/softfloat3e/*.c cpu/softfloat3e/8086-SSE/*.c
  unit handlers bitcode_prelude.h $integer $vector cpu/proc_ctrl.cc cpu/fpu/fpu_compare.cc \
    cpu-model/bochs/bitcode_exports.h
}

AC_INIT([sva-emu], [0.1.0])
AC_CONFIG_SRCDIR([cpu-model/processors.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# The JIT reads the bitcode that this compiler writes, so both must be LLVM 19.
: "${CFLAGS=-O2}" "${CXXFLAGS=-O2}"
AC_PROG_CC([clang-19])
AC_PROG_CXX([clang++-19])
AM_PROG_AS
AM_PROG_AR
AC_PROG_RANLIB
AC_LANG([C++])
AC_COMPILE_IFELSE(
  [AC_LANG_SOURCE([[static_assert(__clang_major__ == 19 && __x86_64__);]])], [],
  [AC_MSG_ERROR([sva-emu needs clang 19 on x86-64; ./bootstrap build installs it])])

AC_PATH_PROGS([LLVM_CONFIG], [llvm-config-19])
AS_IF([test -z "$LLVM_CONFIG"],
  [AC_MSG_ERROR([llvm-config-19 is missing; ./bootstrap build installs it])])
AC_SUBST([LLVM_CPPFLAGS], ["-isystem $($LLVM_CONFIG --includedir)"])
AC_SUBST([LLVM_LIBS], ["$($LLVM_CONFIG --ldflags) $($LLVM_CONFIG --libs)"])
AC_SUBST([LLVM_LINK], ["$($LLVM_CONFIG --bindir)/llvm-link"])

PKG_CHECK_MODULES([FMT], [fmt])
PKG_CHECK_MODULES([XXHASH], [libxxhash])
PKG_CHECK_MODULES([SQLITE], [sqlite3])
PKG_CHECK_MODULES([CRYPTO], [libcrypto])
PKG_CHECK_MODULES([TPM], [tss2-esys tss2-mu tss2-rc tss2-tctildr])
PKG_CHECK_MODULES([COMPRESSION], [liblzma zlib libzstd])
PKG_CHECK_MODULES([LIBBPF], [libbpf])
PKG_CHECK_MODULES([ELF], [libelf libdw])
PKG_CHECK_MODULES([SLIRP], [slirp])
PKG_CHECK_MODULES([ISOFS], [libisofs-1])
PKG_CHECK_MODULES([ARCHIVE], [libarchive])
PKG_CHECK_MODULES([CAPSTONE], [capstone])
PKG_CHECK_MODULES([CLI11], [CLI11])
PKG_CHECK_MODULES([TOML], [tomlplusplus])
AC_CHECK_HEADER([Zydis/Zydis.h], [], [AC_MSG_ERROR([Zydis is missing; ./bootstrap build installs it])])
PKG_CHECK_MODULES([GTEST], [gtest_main gmock])

AC_ARG_WITH([bochs],
  [AS_HELP_STRING([--with-bochs=TARBALL],
    [the pinned Bochs source tarball, to build offline @<:@default: download it@:>@])],
  [AS_IF([test -f "$withval"], [BOCHS_TARBALL=$(realpath "$withval")],
    [AC_MSG_ERROR([--with-bochs: $withval is not a file])])])
AC_SUBST([BOCHS_TARBALL])

AC_ARG_VAR([GUEST_KERNEL],
  [Debian 12's kernel package for the demo guest @<:@default: linux-image-cloud-amd64@:>@])
: "${GUEST_KERNEL:=linux-image-cloud-amd64}"

# The guests are Debian 12 on every host.
AM_CONDITIONAL([HOST_IS_GUEST_RELEASE], [grep -qsx VERSION_CODENAME=bookworm /etc/os-release])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

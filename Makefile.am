AM_CPPFLAGS = -I$(srcdir) -I$(srcdir)/monitors
AM_CXXFLAGS = -std=c++20 -Wall -Wextra -Wshadow -Werror
# Compiled regions find helpers and probes by their symbols in the running program.
AM_LDFLAGS = -fuse-ld=lld -rdynamic -pthread

bin_PROGRAMS =
noinst_PROGRAMS =
noinst_LIBRARIES =
check_PROGRAMS =
check_LIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

include cpu-model/build.am
include emulator/build.am
include monitors/build.am
include policies/build.am
include tools/build.am
include guest-images/build.am
include tests/build.am

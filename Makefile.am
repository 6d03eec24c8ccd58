AM_CPPFLAGS = -I$(srcdir) -I$(srcdir)/monitors
AM_CXXFLAGS = -std=c++20 -Wall -Wextra -Wshadow -Werror -pthread -ffunction-sections $(PRECOMPILED)
# Compiled regions find helpers and probes by their symbols in the running program.
# The build ID tells whose cached code is whose.
AM_LDFLAGS = -fuse-ld=lld -rdynamic -pthread -Wl,--build-id

ARFLAGS = cr

bin_PROGRAMS =
noinst_PROGRAMS =
noinst_LIBRARIES =
check_PROGRAMS =
check_LIBRARIES =
check_DATA =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =
DISTCLEAN_FOLDERS =
# Targets that a fragment adds to Automake's own.
ALL_LOCAL =
CLEAN_LOCAL =
INSTALL_DATA_LOCAL =
UNINSTALL_LOCAL =

include build-support/build.am
include cpu-model/build.am
include emulator/build.am
include emulator/store/build.am
include monitors/build.am
include policies/build.am
include tools/build.am
include guest-images/build.am
include packaging/build.am
include tests/build.am

all-local: $(ALL_LOCAL)
clean-local: $(CLEAN_LOCAL)
install-data-local: $(INSTALL_DATA_LOCAL)
uninstall-local: $(UNINSTALL_LOCAL)
distclean-local:
	rm -rf $(DISTCLEAN_FOLDERS)

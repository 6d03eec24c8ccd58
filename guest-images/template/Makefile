# Builds the modules that Kbuild names, for the kernel of sva-emu's demo guest, and tests them there.
SVA_EMU ?= sva-emu
HEADERS ?= $(or $(shell $(SVA_EMU) print kernel-headers),$(error $(SVA_EMU) gave no kernel headers))
CASES ?= $(wildcard cases/*.toml)

# The kernel chooses its own compiler. BTF for modules would need its vmlinux.
kbuild = $(MAKE) -s -C $(HEADERS) M=$(CURDIR) CONFIG_DEBUG_INFO_BTF_MODULES=
results = $(CASES:cases/%.toml=results/%.xml)

.PHONY: modules check clean $(results)

modules:
	+$(kbuild) modules

check: $(results)

# Each case has its own log and report, so `make -j` runs them side by side.
$(results): results/%.xml: cases/%.toml modules
	@mkdir -p $(@D) && rm -f results/$*.db results/$*.db-*
	$(SVA_EMU) test $< --log results/$*.db --junit $@

clean:
	+$(kbuild) clean
	rm -rf results

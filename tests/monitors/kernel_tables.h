// Small kallsyms, BTF and CTF tables in the formats that kernels use, and a way to damage them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace monitors {

struct NamedAddress {
  std::string name;
  std::uint64_t address;
};

struct KallsymsFormat {
  bool offsets_last = false;
  bool order_before_tokens = false;
  bool absolute_per_cpu = true;
  bool with_base = true;  // Xen has none, and aligns its tables less
};

// Sorts the symbols, and adds filler_0 to filler_599 from `base` + 0x100, 4 bytes apart.
std::vector<std::byte> make_kallsyms(std::vector<NamedAddress> symbols, std::uint64_t base,
                                     KallsymsFormat format);

// Has the types that the adapter needs, as Linux 6.1 or 6.12 shapes them.
std::vector<std::byte> make_btf(bool like_6_12);

// Has struct proc, as fixtures/mini_freebsd.c does.
std::vector<std::byte> make_ctf(std::uint8_t version, bool compressed);

// Changes a few bytes or words to values that tend to upset parsers.
void mutate(std::span<std::byte> bytes, std::mt19937_64& random);

}  // namespace monitors

#include "tests/monitors/kernel_tables.h"

#include <bpf/btf.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <tuple>
#include <utility>

#include "emulator/bytes.h"

namespace monitors {
namespace {

using Bytes = std::vector<std::byte>;

template <typename T>
void append(Bytes& bytes, const T& value) {
  const auto raw = std::as_bytes(std::span(&value, 1));
  bytes.insert(bytes.end(), raw.begin(), raw.end());
}

Bytes join_aligned(std::size_t alignment, std::initializer_list<Bytes> tables) {
  Bytes all;
  for (const Bytes& table : tables) {
    all.insert(all.end(), table.begin(), table.end());
    all.resize((all.size() + alignment - 1) / alignment * alignment);
  }
  return all;
}

// Every letter stands for itself, and the unused token 0 for this.
constexpr std::string_view kLongToken = "filler_";

Bytes make_tokens(std::size_t alignment) {
  Bytes tokens;
  Bytes index;
  for (unsigned token = 0; token < 256; ++token) {
    append(index, static_cast<std::uint16_t>(tokens.size()));
    for (const char letter : token == 0 ? std::string(kLongToken) : std::string(1, char(token))) {
      append(tokens, letter);
    }
    append(tokens, '\0');
  }
  return join_aligned(alignment, {tokens, index});
}

void append_name(Bytes& names, std::string name) {
  if (name.starts_with(kLongToken)) {
    name.replace(0, kLongToken.size(), 1, '\0');
  }
  name.insert(0, "T");
  if (name.size() >= 0x80) {
    append(names, static_cast<std::uint8_t>(name.size() | 0x80));
  }
  append(names, static_cast<std::uint8_t>(name.size() >= 0x80 ? name.size() >> 7 : name.size()));
  for (const char letter : name) {
    append(names, letter);
  }
}

struct Member {
  const char* name;
  int type;
  std::uint32_t offset;
};

int add_struct(btf* types, const char* name, std::uint32_t size,
               std::initializer_list<Member> members) {
  const int id = btf__add_struct(types, name, size);
  for (const Member& member : members) {
    btf__add_field(types, member.name, member.type, member.offset * 8, 0);
  }
  return id;
}

}  // namespace

Bytes make_kallsyms(std::vector<NamedAddress> symbols, std::uint64_t base, KallsymsFormat format) {
  for (std::uint64_t i = 0; i < 600; ++i) {
    symbols.push_back({"filler_" + std::to_string(i), base + 0x100 + (4 * i)});
  }
  std::ranges::sort(symbols, {}, [](const NamedAddress& s) { return std::tie(s.address, s.name); });

  Bytes offsets;
  Bytes names;
  Bytes markers;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const auto& [name, address] = symbols[i];
    const std::uint64_t relative = format.absolute_per_cpu ? base - 1 - address : address - base;
    append(offsets, static_cast<std::uint32_t>(address < base ? address : relative));
    if (i % 256 == 0) {
      append(markers, static_cast<std::uint32_t>(names.size()));
    }
    append_name(names, name);
  }
  Bytes base_table;
  Bytes count;
  if (format.with_base) {
    append(base_table, base);
  }
  append(count, static_cast<std::uint32_t>(symbols.size()));
  const Bytes order(format.order_before_tokens ? 3 * symbols.size() : 0, std::byte{1});
  const std::size_t alignment = format.with_base ? 8 : 4;
  const Bytes addresses = join_aligned(alignment, {offsets, base_table});
  const Bytes rest =
      join_aligned(alignment, {count, names, markers, order, make_tokens(alignment)});
  return format.offsets_last ? join_aligned(alignment, {rest, addresses})
                             : join_aligned(alignment, {addresses, rest});
}

Bytes make_btf(bool like_6_12) {
  const std::unique_ptr<btf, void (*)(btf*)> owner(btf__new_empty(), btf__free);
  btf* types = owner.get();
  const int integer = btf__add_int(types, "int", 4, BTF_INT_SIGNED);
  const int pointer = btf__add_ptr(types, 0);
  const int text = btf__add_array(types, integer, btf__add_int(types, "char", 1, 0), 16);

  const int entity = add_struct(types, "sched_entity", 16, {{"vruntime", pointer, 8}});
  const int qualified = btf__add_const(types, btf__add_typedef(types, "entity_t", entity));
  add_struct(types, "task_struct", 128,
             {{"tgid", integer, 16}, {"comm", text, 32}, {"se", qualified, 64}});
  btf__add_field(types, "in_execve", integer, 96 * 8, 1);
  const int anonymous = add_struct(types, nullptr, 16, {{"pgd", pointer, 8}});
  add_struct(types, "mm_struct", 64, {{nullptr, anonymous, 16}});
  add_struct(types, "mod_kallsyms", 24,
             {{"symtab", pointer, 0}, {"num_symtab", integer, 8}, {"strtab", pointer, 16}});

  const int region = add_struct(types, like_6_12 ? "module_memory" : "module_layout", 16,
                                {{"base", pointer, 0},
                                 {"size", integer, 8},
                                 {"text_size", integer, 12},
                                 {"ro_size", integer, 8},
                                 {"ro_after_init_size", integer, 8}});
  const int regions = btf__add_array(types, integer, region, 2);
  add_struct(types, "module", 160,
             {{"list", pointer, 8}, {"name", text, 24}, {"kallsyms", pointer, 96}});
  if (like_6_12) {
    btf__add_field(types, "mem", regions, 128 * 8, 0);
    add_struct(types, "pcpu_hot", 16, {{"current_task", pointer, 8}});
  } else {
    btf__add_field(types, "core_layout", region, 128 * 8, 0);
    btf__add_field(types, "init_layout", region, 144 * 8, 0);
  }

  btf__add_enum(types, "system_states", 4);
  btf__add_enum_value(types, "SYSTEM_BOOTING", 0);
  btf__add_enum_value(types, "SYSTEM_RUNNING", 3);

  std::uint32_t size = 0;
  const auto* raw = static_cast<const std::byte*>(btf__raw_data(types, &size));
  return {raw, raw + size};
}

Bytes make_ctf(std::uint8_t version, bool compressed) {
  Bytes types;
  std::string strings(1, '\0');
  const auto add = [&](std::uint32_t value, unsigned size = 4) {
    emulator::append(types, emulator::bytes_of(value).first(size));
  };
  const unsigned word = version == 2 ? 2 : 4;
  const auto name = [&](const std::string& text) {
    add(text.empty() ? 0 : strings.size());
    strings += text + '\0';
  };
  const auto type = [&](const std::string& text, unsigned kind, unsigned count, unsigned size) {
    name(text);
    add(kind << (version == 2 ? 11 : 26) | count, word);
    add(size, word);
  };
  const auto member = [&](const std::string& text, unsigned id, unsigned offset) {
    name(text);
    add(id, word);
    add(8 * offset, word);
  };
  // clang-format off
  type("int", 1, 0, 4); add(32);                                                   // 1
  type("long", 1, 0, 8); add(64);                                                  // 2
  type("char", 1, 0, 1); add(8);                                                   // 3
  type("unsigned", 1, 0, 4); add(1);                                               // 4: a bit-field
  type("", 4, 0, 0); add(3, word); add(1, word); add(20);                          // 5: char[20]
  type("", 5, 1, 1); add(1);                                                       // 6: a function
  type("", 6, 2, 16); member("seconds", 2, 0); member("fraction", 2, 8);           // 7
  type("time_value", 10, 0, 7);                                                    // 8
  type("", 12, 0, 8);                                                              // 9: const
  type("", 7, 1, 16); member("started", 9, 0);                                     // 10: a union
  type("state", 8, 1, 4); name("kZombie"); add(7);                                 // 11
  type("proc", 6, 4, 72); member("flag", 4, 8); member("p_pid", 1, 16); member("", 10, 24);
  member("p_comm", 5, 40);
  // clang-format on

  Bytes body = std::exchange(types, {});
  for (const std::uint32_t value :
       {0xcff1U | version << 16 | (compressed ? 1U : 0U) << 24, 0U, 0U, 0U, 0U, 0U, 0U,
        static_cast<std::uint32_t>(body.size()), static_cast<std::uint32_t>(strings.size())}) {
    add(value);
  }
  emulator::append(body, emulator::text_bytes(strings));
  if (compressed) {
    Bytes packed(compressBound(body.size()));
    uLongf size = packed.size();
    compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<Bytef*>(body.data()),
             body.size());
    body.assign(packed.data(), packed.data() + size);
  }
  emulator::append(types, body);
  return types;
}

void mutate(std::span<std::byte> bytes, std::mt19937_64& random) {
  for (std::uint64_t edits = 1 + (random() % 4); edits > 0; --edits) {
    const std::array<std::uint64_t, 6> values = {0,           ~0ULL,         0x8000'0000,
                                                 0x7fff'ffff, random() % 32, random()};
    const std::size_t size = std::size_t{1} << (random() % 4);
    const std::size_t offset = random() % (bytes.size() / size) * size;
    std::memcpy(&bytes[offset], &values.at(random() % values.size()), size);
  }
}

}  // namespace monitors

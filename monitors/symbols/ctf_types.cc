// After the header, and compressed with it left out, come several tables. We need two: the types,
// numbered from 1, and the strings. A type is a name, an info word (kind and count), a size or a
// reference, and then a list that depends on the kind. Info words, references and short offsets are
// 16 bits wide in version 2, and 32 in version 3.
#include "monitors/symbols/ctf_types.h"

#include <zlib.h>

#include <climits>
#include <utility>

#include "emulator/bytes.h"
#include "monitors/symbols/type_graph.h"

namespace monitors {
namespace {

struct Header {
  std::uint16_t magic;
  std::uint8_t version;
  std::uint8_t flags;
  std::uint32_t parent_label, parent_name, labels, objects, functions, types, strings, strings_size;
};

constexpr std::uint16_t kMagic = 0xcff1;
constexpr std::uint8_t kCompressed = 1;
constexpr std::uint64_t kMaxSize = std::uint64_t{256} << 20;
constexpr std::uint64_t kBestCompression = 1032;  // that deflate can reach
constexpr std::uint64_t kPointerSize = 8;

enum class Kind : std::uint8_t {
  // clang-format off
  kUnknown, kInteger, kFloat, kPointer, kArray, kFunction, kStruct, kUnion, kEnum, kForward,
  kTypedef, kVolatile, kConst, kRestrict
  // clang-format on
};

struct Layout {
  std::uint64_t word;  // in bytes
  unsigned kind_shift;
  std::uint64_t count_mask;
  std::uint64_t long_size_mark;
  std::uint64_t long_members_from;  // structures of this size have 64-bit offsets
};
constexpr Layout kVersion2 = {2, 11, 0x3ff, 0xffff, 1U << 13};
constexpr Layout kVersion3 = {4, 26, 0xff'ffff, 0xffff'ffff, 1U << 29};

class CtfTypes final : public TypeGraph {
 public:
  CtfTypes(const Header& header, emulator::Bytes body)
      : layout_(header.version == 2 ? kVersion2 : kVersion3),
        body_(std::move(body)),
        strings_(emulator::as_text(body_).substr(header.strings)) {
    types_.emplace_back();
    for (std::uint64_t next = header.types; next < header.strings;) {
      const Type type = read_type(next);
      next = type.list + list_size(type);
      if (next <= header.strings) {
        types_.push_back(type);
      }
    }
  }

  std::optional<std::uint32_t> enumerator(std::string_view enumeration,
                                          std::string_view name) const override {
    for (const Type& type : types_) {
      if (type.kind != Kind::kEnum || type.name != enumeration) {
        continue;
      }
      for (std::uint64_t entry = type.list; entry < type.list + list_size(type); entry += 8) {
        if (text_at(entry) == name) {
          return static_cast<std::uint32_t>(load(entry + 4, 4));
        }
      }
    }
    return std::nullopt;
  }

 private:
  struct Type {
    std::string_view name;
    Kind kind = Kind::kUnknown;
    std::uint64_t count = 0;
    std::uint64_t size_or_reference = 0;
    std::uint64_t list = 0;
  };

  std::optional<TypeId> composite_named(std::string_view name) const override {
    for (std::size_t id = 0; id < types_.size(); ++id) {
      if (is_composite(types_[id]) && types_[id].name == name) {
        return TypeId{id};
      }
    }
    return std::nullopt;
  }

  std::vector<Member> members(TypeId id) const override {
    const Type& type = resolve(id);
    std::vector<Member> found;
    for (std::uint64_t i = 0; is_composite(type) && i < type.count; ++i) {
      const std::uint64_t entry = type.list + (i * member_size(type));
      const TypeId member_type{load(entry + 4, layout_.word)};
      const std::uint64_t bits = has_long_members(type)
                                     ? (load(entry + 8, 4) << 32) | load(entry + 12, 4)
                                     : load(entry + 4 + layout_.word, layout_.word);
      if (bits % CHAR_BIT == 0 && !is_bit_field(resolve(member_type))) {
        found.push_back({.name = text_at(entry), .offset = bits / CHAR_BIT, .type = member_type});
      }
    }
    return found;
  }

  std::optional<std::uint64_t> size(TypeId id) const override {
    std::uint64_t elements = 1;
    for (unsigned step = 0; step < kMaxNesting; ++step) {
      const Type& type = resolve(id);
      if (type.kind == Kind::kArray) {
        elements *= load(type.list + (2 * layout_.word), 4);
        id = TypeId{load(type.list, layout_.word)};
      } else if (type.kind == Kind::kPointer) {
        return elements * kPointerSize;
      } else if (is_composite(type) || type.kind == Kind::kInteger || type.kind == Kind::kFloat ||
                 type.kind == Kind::kEnum) {
        return elements * type.size_or_reference;
      } else {
        break;
      }
    }
    return std::nullopt;
  }

  // Zero outside the tables.
  std::uint64_t load(std::uint64_t offset, std::uint64_t bytes) const {
    return bytes == 2 ? emulator::read_at<std::uint16_t>(body_, offset).value_or(0)
                      : emulator::read_at<std::uint32_t>(body_, offset).value_or(0);
  }

  // The string that the word at `offset` names.
  std::string_view text_at(std::uint64_t offset) const {
    constexpr std::size_t kMaxName = 1024;
    const std::uint64_t start = load(offset, 4);
    const std::string_view rest = start < strings_.size() ? strings_.substr(start, kMaxName) : "";
    return rest.substr(0, rest.find('\0'));
  }

  Type read_type(std::uint64_t offset) const {
    const std::uint64_t info = load(offset + 4, layout_.word);
    Type type = {.name = text_at(offset),
                 .kind = static_cast<Kind>(info >> layout_.kind_shift),
                 .count = info & layout_.count_mask,
                 .size_or_reference = load(offset + 4 + layout_.word, layout_.word),
                 .list = offset + 4 + (2 * layout_.word)};
    if (type.size_or_reference == layout_.long_size_mark) {
      type.size_or_reference = (load(type.list, 4) << 32) | load(type.list + 4, 4);
      type.list += 8;
    }
    return type;
  }

  std::uint64_t list_size(const Type& type) const {
    switch (type.kind) {
      case Kind::kInteger:
      case Kind::kFloat:
        return 4;
      case Kind::kArray:
        return (2 * layout_.word) + 4;
      case Kind::kFunction:
        return emulator::round_up(type.count * layout_.word, 4);
      case Kind::kStruct:
      case Kind::kUnion:
        return type.count * member_size(type);
      case Kind::kEnum:
        return type.count * 8;
      default:
        return 0;
    }
  }

  static bool is_composite(const Type& type) {
    return type.kind == Kind::kStruct || type.kind == Kind::kUnion;
  }
  bool has_long_members(const Type& type) const {
    return type.size_or_reference >= layout_.long_members_from;
  }
  std::uint64_t member_size(const Type& type) const {
    return has_long_members(type) ? 16 : 4 + (2 * layout_.word);
  }
  // An integer's list gives its width in bits.
  bool is_bit_field(const Type& type) const {
    return type.kind == Kind::kInteger && load(type.list, 2) != type.size_or_reference * CHAR_BIT;
  }

  // Behind any typedefs and qualifiers; the unknown type if there is none.
  const Type& resolve(TypeId id) const {
    auto index = static_cast<std::uint64_t>(id);
    for (unsigned step = 0; step < kMaxNesting && index < types_.size(); ++step) {
      const Type& type = types_[index];
      if (type.kind < Kind::kTypedef || type.kind > Kind::kRestrict) {
        return type;
      }
      index = type.size_or_reference;
    }
    return types_.front();
  }

  Layout layout_;
  emulator::Bytes body_;
  std::string_view strings_;
  std::vector<Type> types_;
};

}  // namespace

std::unique_ptr<Types> parse_ctf(std::span<const std::byte> bytes) {
  const auto header = emulator::read_at<Header>(bytes, 0);
  if (!header || header->magic != kMagic || (header->version != 2 && header->version != 3)) {
    return nullptr;
  }
  const std::uint64_t size = std::uint64_t{header->strings} + header->strings_size;
  const emulator::ByteView stored = bytes.subspan(sizeof(Header));
  if (size > kMaxSize || size > stored.size() * kBestCompression) {
    return nullptr;
  }
  if ((header->flags & kCompressed) == 0) {
    return stored.size() < size
               ? nullptr
               : std::make_unique<CtfTypes>(*header, emulator::Bytes(stored.begin(), stored.end()));
  }
  emulator::Bytes body(size);
  uLongf unpacked = size;
  if (uncompress(reinterpret_cast<Bytef*>(body.data()), &unpacked,
                 reinterpret_cast<const Bytef*>(stored.data()), stored.size()) != Z_OK ||
      unpacked != size) {
    return nullptr;
  }
  return std::make_unique<CtfTypes>(*header, std::move(body));
}

}  // namespace monitors

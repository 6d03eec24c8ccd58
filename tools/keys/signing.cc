#include "tools/keys/signing.h"

#include <algorithm>
#include <ranges>
#include <string_view>

#include "sva/policy.h"

// From entry_stub.S.
extern "C" const std::byte kSvaEntryStub[];
extern "C" const std::size_t kSvaEntryStubSize;

namespace tools::keys {
namespace {

using emulator::Bytes;
using emulator::bytes_of;
using emulator::ByteView;
using emulator::round_up;
using policies::ghost::kSignedEntryOffset;
using policies::ghost::Manifest;
using policies::ghost::Signature;
using policies::ghost::TrustedFile;
using sva::kPageSize;

constexpr std::string_view kStubSection = ".sva.entry";
constexpr std::string_view kSignatureSection = ".sva.signature";
// What the stub presents in one call.
constexpr std::uint64_t kPresentedAtOnce = 24;

struct SystemCallNumbers {
  std::uint64_t mprotect, write, exit;
};
constexpr SystemCallNumbers kLinux = {10, 1, 231};
constexpr SystemCallNumbers kFreeBsd = {74, 4, 1};

// The stub's last bytes. Addresses are as linked.
struct StubParameters {
  std::uint64_t linked_at = 0;
  std::uint64_t entry = 0;
  std::uint64_t signature = 0;
  std::uint64_t signature_size = 0;
  std::uint64_t code = 0;
  std::uint64_t code_size = 0;
  SystemCallNumbers calls = {};
};

// A new last segment: the stub at the end of one page, and the signature in those that follow.
struct Addition {
  std::uint64_t offset = 0;
  std::uint64_t address = 0;
  std::uint64_t signature_size = 0;

  static constexpr std::uint64_t kStubRoom = kPageSize - kSignedEntryOffset;
  std::uint64_t size() const { return kStubRoom + signature_size; }
};

void put(Bytes& file, std::uint64_t offset, ByteView bytes) {
  file.resize(std::max<std::uint64_t>(file.size(), offset + bytes.size()));
  std::ranges::copy(bytes, file.begin() + static_cast<std::ptrdiff_t>(offset));
}

// The table of segments cannot grow where it is, and FreeBSD wants it nowhere else. So the new
// segment takes the entry of one that a program runs without. FreeBSD needs its notes.
std::vector<Elf64_Phdr> with_segment(const ElfFile& program, const Addition& added) {
  std::vector<Elf64_Phdr> table = program.segments();
  const auto last_of = [&](std::uint32_t type) {
    return std::ranges::find(std::views::reverse(table), type, &Elf64_Phdr::p_type);
  };
  auto spare = last_of(PT_NULL);
  if (spare == table.rend()) spare = last_of(program.is_for_freebsd() ? PT_GNU_RELRO : PT_NOTE);
  if (spare == table.rend()) {
    program.refuse("has no program header to spare; link it with --build-id and -z relro");
  }
  table.erase(std::next(spare).base());
  table.insert(last_of(PT_LOAD).base(), {.p_type = PT_LOAD,
                                         .p_flags = PF_R | PF_X,
                                         .p_offset = added.offset,
                                         .p_vaddr = added.address,
                                         .p_paddr = added.address,
                                         .p_filesz = added.size(),
                                         .p_memsz = added.size(),
                                         .p_align = kPageSize});
  return table;
}

// The names and the table move to the end of the file.
void add_sections(const ElfFile& program, const Addition& added, Elf64_Ehdr& header, Bytes& file) {
  std::vector<Elf64_Shdr> table = program.sections();
  if (table.empty() || table.size() + 2 >= SHN_LORESERVE) {
    program.refuse("has no table of sections that can be added to");
  }
  Bytes names;
  emulator::append(
      names, program.at(table[header.e_shstrndx].sh_offset, table[header.e_shstrndx].sh_size));
  const auto add = [&](std::string_view name, std::uint64_t flags, std::uint64_t from,
                       std::uint64_t size) {
    table.push_back({.sh_name = static_cast<Elf64_Word>(names.size()),
                     .sh_type = SHT_PROGBITS,
                     .sh_flags = flags,
                     .sh_addr = added.address + from,
                     .sh_offset = added.offset + from,
                     .sh_size = size,
                     .sh_link = 0,
                     .sh_info = 0,
                     .sh_addralign = 1,
                     .sh_entsize = 0});
    emulator::append(names, emulator::text_bytes(name));
    names.emplace_back();
  };
  add(kStubSection, SHF_ALLOC | SHF_EXECINSTR, 0, kSvaEntryStubSize);
  add(kSignatureSection, SHF_ALLOC, Addition::kStubRoom, added.signature_size);

  table[header.e_shstrndx].sh_offset = file.size();
  table[header.e_shstrndx].sh_size = names.size();
  emulator::append(file, names);
  header.e_shoff = round_up(file.size(), alignof(Elf64_Shdr));
  header.e_shnum = table.size();
  put(file, header.e_shoff, std::as_bytes(std::span(table)));
}

// A loader calls these before the entry, where the code is decrypted.
bool runs_before_entry(const ElfFile& program) {
  if (!program.interpreter()) return false;
  for (const Elf64_Shdr& section : program.sections()) {
    if (section.sh_type != SHT_RELA) continue;
    for (const Elf64_Rela& entry : program.table<Elf64_Rela>(section.sh_offset, section.sh_size)) {
      if (ELF64_R_TYPE(entry.r_info) == R_X86_64_IRELATIVE) return true;
    }
  }
  return !program.dynamic(DT_PREINIT_ARRAY).empty() || !program.dynamic(DT_TEXTREL).empty();
}

void encrypt(const ElfFile& program, const sva::Key& key, StubParameters& stub, Bytes& file) {
  const std::optional<Elf64_Shdr> text = program.section(".text");
  if (!text) program.refuse("has no .text section to encrypt");
  if (runs_before_entry(program)) {
    program.refuse(
        "cannot be encrypted, because the loader runs or changes its code before its entry");
  }
  program.at(text->sh_offset, text->sh_size);
  constexpr std::uint64_t kWord = 8;
  const std::uint64_t skipped = std::min(-text->sh_addr % kWord, text->sh_size);
  stub.code = text->sh_addr + skipped;
  stub.code_size = (text->sh_size - skipped) / kWord * kWord;
  policies::ghost::apply_code_stream(
      key, stub.code, std::span(file).subspan(text->sh_offset + skipped, stub.code_size));
}

// All of the signed file but the signature, for which room is left.
ElfFile laid_out(const ElfFile& program, const Addition& added, const sva::Key* code_key) {
  Bytes file = program.bytes();
  StubParameters stub = {.linked_at = added.address,
                         .entry = program.header().e_entry,
                         .signature = added.address + Addition::kStubRoom,
                         .signature_size = added.signature_size,
                         .calls = program.is_for_freebsd() ? kFreeBsd : kLinux};
  if (code_key != nullptr) encrypt(program, *code_key, stub, file);
  file.resize(added.offset + added.size());
  put(file, added.offset, {&kSvaEntryStub[0], kSvaEntryStubSize});
  put(file, added.offset + kSvaEntryStubSize - sizeof stub, bytes_of(stub));

  Elf64_Ehdr header = program.header();
  header.e_entry = added.address;
  const std::vector<Elf64_Phdr> segments = with_segment(program, added);
  put(file, header.e_phoff, std::as_bytes(std::span(segments)));
  add_sections(program, added, header, file);
  put(file, 0, bytes_of(header));
  return {program.path(), std::move(file)};
}

// A signature cannot hold its own digest, so the manifest ends with the stub.
TrustedFile without_signature(const ElfFile& file) {
  TrustedFile image = describe(file, TrustedFile::Role::kProgram);
  policies::ghost::Segment& added = image.segments.back();
  added.file_size = added.memory_size = Addition::kStubRoom;
  added.pages.resize(1);
  added.other_last_page = added.pages.front();
  return image;
}

Bytes stored_within_limit(const Manifest& manifest, const ElfFile& program) {
  Bytes stored = manifest.stored();
  if (stored.size() > Signature::kLargestManifest)
    program.refuse("is too large, with its libraries");
  return stored;
}

}  // namespace

SignedProgram sign(const ElfFile& program, const MachineKey& key, const SigningOptions& options) {
  if (program.section(kSignatureSection)) program.refuse("is signed already; sign the original");
  Manifest manifest = describe(program, options.search);
  const sva::ProgramKeys& keys = options.keys;
  const sva::Key* code_key = options.encrypt ? &keys.code : nullptr;
  Addition added = {
      .offset = round_up(program.bytes().size(), kPageSize) + kSignedEntryOffset,
      .address = manifest.images.front().segments.back().end_page() + kSignedEntryOffset};

  // The headers hold the signature's size, which a first layout tells.
  manifest.images.front() = without_signature(laid_out(program, added, code_key));
  const Bytes draft = stored_within_limit(manifest, program);
  added.signature_size = round_up(
      Signature{.manifest = draft}.stored().size() + MachineKey::kEnvelopeSize, kPresentedAtOnce);
  const ElfFile file = laid_out(program, added, code_key);
  manifest.images.front() = without_signature(file);

  const Bytes stored = manifest.stored();
  const Bytes signature =
      Signature{.manifest = stored, .envelope = key.envelope(stored, keys)}.stored();
  Bytes bytes = file.bytes();
  put(bytes, added.offset + Addition::kStubRoom, signature);
  return {std::move(bytes), std::move(manifest)};
}

std::optional<Signature> signature_in(const ElfFile& file) {
  const std::optional<Elf64_Shdr> section = file.section(kSignatureSection);
  if (!section) return std::nullopt;
  const auto signature = Signature::parse(file.at(section->sh_offset, section->sh_size));
  if (!signature || signature->magic != Signature::kSigned ||
      !Manifest::parse(signature->manifest)) {
    file.refuse("has a signature that is damaged, or from a newer sva-emu");
  }
  return signature;
}

Bytes pin(const std::filesystem::path& program) {
  const ElfFile file(program);
  if (const auto signature = signature_in(file)) return signature->stored();
  return Signature{.magic = Signature::kPinned,
                   .manifest = stored_within_limit(describe(file, LibrarySearch()), file),
                   .envelope = policies::ghost::sha256(file.bytes())}
      .stored();
}

}  // namespace tools::keys

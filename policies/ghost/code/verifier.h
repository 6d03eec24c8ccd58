// Holds a process to the program that it was signed or pinned as, and releases its keys only then.
//
// The verifier touches no guest: it is told what the process does, and objects. An objection is
// the detail of a `code` violation, after which the process must not run on.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "policies/ghost/code/layout.h"
#include "policies/ghost/code/manifest.h"
#include "sva/keys.h"
#include "sva/policy.h"

namespace policies::ghost {

// What all verified processes share.
class TrustedCode {
 public:
  struct Program {
    std::vector<std::byte> signature;
    Manifest manifest;                     // as that has it
    std::optional<sva::ProgramKeys> keys;  // once they have been wanted
  };

  // `vdso` is the image that the kernel lends to processes, as it was at arming.
  TrustedCode(sva::Keys& keys, std::span<const std::byte> vdso);

  // Both give the program's number. The first throws if the pin is malformed.
  std::uint32_t add_pinned(std::span<const std::byte> pin);
  std::optional<std::uint32_t> add_signed(const Signature& signature);

  const Program& program(std::uint32_t number) const { return programs_.at(number); }
  const std::optional<sva::ProgramKeys>& keys_of(std::uint32_t number);
  std::span<const Digest> vdso() const { return vdso_; }

  void visit(sva::StateVisitor& visitor);

 private:
  sva::Keys& keys_;
  std::vector<Digest> vdso_;
  std::deque<Program> programs_;
};

// Whether a process that starts with this AT_ENTRY has a signature to present.
constexpr bool looks_signed(sva::Virtual entry) {
  return entry.page_offset() == kSignedEntryOffset;
}

struct ServiceAnswer {
  std::uint32_t status = 0;
  std::uint64_t value = 0;
  Objection objection = std::nullopt;
};

// For one address space, all of whose written pages are ghost. Exec and exit drop
// it.
class CodeVerifier {
 public:
  // Without `pinned`, from TrustedCode::add_pinned, the process must present a signature. Until
  // then what it does is kept, to be judged at that moment.
  explicit CodeVerifier(TrustedCode& trusted, std::optional<std::uint32_t> pinned = std::nullopt);
  // For loading. It is of use once it has been given its TrustedCode.
  CodeVerifier() = default;
  void rely_on(TrustedCode& trusted) { trusted_ = &trusted; }

  // Before the first instruction.
  Objection started(sva::Virtual first_instruction, std::span<const AuxiliaryValue> auxiliary);
  // Before the process first uses a page that is not ghost, by fetch, read or write; and again
  // whenever that page is in another frame, or anyone has written to its frame. A fetch counts as
  // new after a read. `bytes` are the whole page. Pages outside the program's files pass, unless
  // they are fetched.
  Objection page_used(sva::Virtual page, std::span<const std::byte> bytes, bool fetch);
  // False of a page that would pass unless it is fetched.
  bool checks_page(sva::Virtual page) const;
  // After an mmap of a file has succeeded, and after munmap.
  Objection file_mapped(sva::VirtualRange range, std::uint64_t file_offset, bool executable);
  Objection unmapped(sva::VirtualRange range);
  // For the stack, and whatever else the kernel has chosen the place of. Before `file_mapped`.
  Objection given(sva::VirtualRange range);
  // The loader maps a library as its headers say, so those are checked too. Where `checks_reads`
  // holds of the system call's address, pass on what read (offset 0) or pread returned.
  bool checks_reads(sva::Virtual caller) const {
    return caller != other_caller_ && is_loaders(caller);
  }
  Objection file_read(sva::Virtual caller, std::uint64_t offset, std::span<const std::byte> bytes);

  // SVA_GHOST_KEY and the operations of a signed program's entry, with RDI, RSI and RDX.
  ServiceAnswer serve(std::uint32_t operation, const std::array<std::uint64_t, 3>& arguments);

  // It holds the host's memory until then, which a fork must not multiply.
  bool awaits_signature() const { return !program_ && !spoiled_; }
  void give_up();

  // The program is known, and nothing has been objected to.
  bool is_verified() const { return program_ && !spoiled_; }

  void visit(sva::StateVisitor& visitor);

 private:
  bool is_loaders(sva::Virtual caller) const;
  Objection take(const Event& event);
  Objection noted(Objection objection);
  Objection present(const std::array<std::uint64_t, 3>& words);
  Objection begin();
  Objection judge_the_past();
  std::uint64_t code_stream(const sva::Key& key, std::uint64_t address);

  TrustedCode* trusted_ = nullptr;
  std::optional<std::uint32_t> program_;
  bool spoiled_ = false;
  ProcessStart start_;
  Layout layout_;
  // The last that was not the loader's, while the layout stays. Most reads have one caller.
  mutable std::optional<sva::Virtual> other_caller_;
  std::vector<Event> past_;
  std::vector<std::byte> presented_;
  // A page of the code stream, which is asked for 8 bytes at a time.
  std::optional<std::uint64_t> stream_page_;
  std::vector<std::byte> stream_;
};

}  // namespace policies::ghost

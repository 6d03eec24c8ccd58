// Where a manifest's files lie in one address space, and whether what is found there is theirs.
// The kernel chooses every address, so each is taken only as a claim about what the pages hold.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "policies/ghost/code/manifest.h"
#include "policies/ghost/image.h"
#include "sva/policy.h"

namespace policies::ghost {

using Objection = std::optional<std::string>;

// From the auxiliary vector, by which a loader finds the program.
struct ProcessStart {
  std::uint64_t first_instruction = 0;
  std::uint64_t entry = 0;
  std::uint64_t headers = 0;
  std::uint64_t header_count = 0;
  std::uint64_t interpreter = 0;
  std::uint64_t vdso = 0;
  std::uint64_t repeats = 0;  // of those entries

  static ProcessStart of(sva::Virtual first_instruction, std::span<const AuxiliaryValue> auxiliary);
};

// Something that a process did, in a form that can be kept until its manifest is known.
struct Event {
  enum class Kind : std::uint64_t {  // NOLINT(performance-enum-size): saved without padding
    kPageUsed,
    kPageFetched,
    kDataMapped,
    kCodeMapped,
    kUnmapped,
    kGiven,     // as new memory, at a place that the kernel chose
    kFileRead,  // the address is the caller's
  };

  Kind kind = Kind::kPageUsed;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t file_offset = 0;
  Digest digest = {};
};

class Layout {
 public:
  Objection start(const Manifest& manifest, const ProcessStart& start);
  Objection judge(const Manifest& manifest, std::span<const Digest> vdso, const Event& event);
  // At the program's entry.
  Objection judge_preloads(const Manifest& manifest) const;
  bool concerns(const Manifest& manifest, std::span<const Digest> vdso, std::uint64_t page) const;
  bool is_in_interpreter(const Manifest& manifest, std::uint64_t address) const;

  void visit(sva::StateVisitor& visitor);

 private:
  static constexpr std::uint64_t kNone = ~std::uint64_t{0};

  struct Placement {
    std::uint64_t image = 0;
    std::uint64_t bias = 0;  // added to addresses as linked
    std::uint64_t has_run = 0;
  };
  struct Place {
    const TrustedFile* image;
    const Segment* segment;
    std::uint64_t linked;
    std::size_t placement;
  };

  std::optional<Place> find(const Manifest& manifest, std::uint64_t address) const;
  Objection place(const Manifest& manifest, Placement placement);
  Objection judge_page(const Manifest& manifest, std::span<const Digest> vdso, const Event& event);
  Objection judge_mapping(const Manifest& manifest, const Event& event);
  Objection judge_unmapping(const Manifest& manifest, const Event& event);
  Objection judge_given(const Manifest& manifest, std::span<const Digest> vdso,
                        const Event& event) const;
  Objection judge_read(const Manifest& manifest, const Event& event);

  std::vector<Placement> placements_;
  std::uint64_t vdso_ = 0;
  std::uint64_t preloaded_ = 0;
  std::uint64_t opened_ = kNone;  // the library whose headers the loader has just read
};

}  // namespace policies::ghost

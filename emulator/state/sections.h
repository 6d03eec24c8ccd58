// A machine's state as named sections, which can be saved to a buffer, loaded and digested.
//
// The buffer, little-endian: the 8 bytes "SVASTAT1"; for each section, the 64-bit size of its name,
// the name, the 64-bit size of its fields, and the fields; then the XXH3-128 of all that.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/state_visitor.h"
#include "emulator/state/paged_state.h"

namespace emulator {

class Sections {
 public:
  using Visit = std::function<void(cpu::StateVisitor&)>;
  using Digests = std::map<std::string, std::string>;  // by section

  enum class Role : unsigned char {
    kIdentity,  // must be equal in whatever is loaded
    kMachine,   // must be present in whatever is loaded, and counts in the digest
    kExtra,
  };
  enum class Pages : bool { kLeftOut, kIncluded };

  struct Section {
    std::string name;
    Role role;
    Visit visit;
    PagedState* pages = nullptr;  // if they are all that it holds

    Bytes save() const;
    void load(ByteView fields) const;
  };

  void add(std::string name, Role role, Visit visit);
  template <typename Component>
  void add_component(const std::string& name, Component& component) {
    add(name, Role::kMachine,
        [&component](cpu::StateVisitor& visitor) { component.visit(visitor); });
  }
  void add_pages(std::string name, PagedState& pages);
  // In the order in which they must be loaded.
  const std::vector<Section>& all() const { return sections_; }

  std::vector<std::byte> save(Pages pages = Pages::kIncluded) const;
  // Throws InputError. A buffer that is damaged, or from another kind of machine, changes nothing.
  void load(std::span<const std::byte> saved, Pages pages = Pages::kIncluded) const;
  // Throws as `load` would for such a buffer.
  void require_fit(std::span<const std::byte> saved, Pages pages) const;

  // Both take time in proportion to the pages that changed since the last call.
  Digests digests() const;
  std::string digest() const;

 private:
  std::vector<Section> sections_;
};

}  // namespace emulator

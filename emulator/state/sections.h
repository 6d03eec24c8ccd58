// A machine's state as named sections, which can be saved to a buffer, loaded and digested.
//
// The buffer, little-endian: the 8 bytes "SVASTAT1"; for each section, the 64-bit size of its name,
// the name, the 64-bit size of its fields, and the fields; then the XXH3-128 of all that.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/state_visitor.h"

namespace emulator {

class Sections {
 public:
  using Visit = std::function<void(cpu::StateVisitor&)>;

  enum class Role : unsigned char {
    kIdentity,  // must be equal in whatever is loaded
    kMachine,   // must be present in whatever is loaded, and counts in the digest
    kExtra,
  };

  void add(std::string name, Role role, Visit visit);
  template <typename Component>
  void add_component(const std::string& name, Component& component) {
    add(name, Role::kMachine,
        [&component](cpu::StateVisitor& visitor) { component.visit(visitor); });
  }

  std::vector<std::byte> save() const;
  // Throws InputError. A buffer that is damaged, or from another kind of machine, changes nothing.
  void load(std::span<const std::byte> saved) const;
  std::string digest() const;

 private:
  struct Section {
    std::string name;
    Role role;
    Visit visit;
  };

  std::vector<Section> sections_;
};

}  // namespace emulator

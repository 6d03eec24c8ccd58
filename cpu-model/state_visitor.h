// Each component lists its state once, in `void visit(StateVisitor&)`. Saving, loading and
// digesting are three visitors over that one list, so they cannot disagree.
//
// List only what the guest can observe, now or later. Caches and anything that depends on the
// engine, the host or timing stay out: a component rebuilds them when `loading()`.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>

namespace cpu {

class StateVisitor {
 public:
  virtual ~StateVisitor() = default;

  virtual bool loading() const = 0;
  // Reads `data`, or overwrites it when loading.
  virtual void bytes(std::string_view name, std::span<std::byte> data) = 0;

  // Types with padding are refused, because padding would leak into digests.
  template <typename T>
    requires std::has_unique_object_representations_v<T>
  void field(std::string_view name, T& value) {
    bytes(name, std::as_writable_bytes(std::span(&value, 1)));
  }
};

}  // namespace cpu

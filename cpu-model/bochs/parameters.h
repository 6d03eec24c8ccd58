// Stands in for Bochs's parameter tree, which its processor uses for two things: reading its
// settings, and listing its state.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bochs.h"

inline constexpr int BASE_DEC = 10;
inline constexpr int BASE_HEX = 16;

// Bochs makes these with `new` and forgets them, so each hands itself to its parent.
class bx_param_c {
 public:
  bx_param_c(bx_param_c* owner, const char* label) : name(label), parent(owner) {
    if (owner != nullptr) owner->children.emplace_back(this);
  }
  virtual ~bx_param_c() = default;

  const char* get_name() const { return name.c_str(); }
  bx_param_c* get_parent() const { return parent; }

  std::string name;
  bx_param_c* parent;
  std::vector<std::unique_ptr<bx_param_c>> children;

  // A field of the state is either plain storage, or reached through the two functions.
  std::span<std::byte> storage;
  void* device = nullptr;
  Bit64s (*save)(void*, bx_param_c*) = nullptr;
  void (*restore)(void*, bx_param_c*, Bit64s) = nullptr;
};

class bx_list_c : public bx_param_c {
 public:
  bx_list_c(bx_param_c* owner, const char* label, const char* /*title*/ = nullptr)
      : bx_param_c(owner, label) {}
};

class bx_shadow_num_c : public bx_param_c {
 public:
  template <typename T>
  bx_shadow_num_c(bx_param_c* owner, const char* label, T* field, int /*base*/ = 0)
      : bx_param_c(owner, label) {
    storage = std::as_writable_bytes(std::span(field, 1));
  }
};
using bx_shadow_bool_c = bx_shadow_num_c;

class bx_param_num_c : public bx_param_c {
 public:
  template <typename... Unused>
  bx_param_num_c(bx_param_c* owner, const char* label, Unused... /*unused*/)
      : bx_param_c(owner, label) {}

  static void set_base(int /*base*/) {}
  void set_sr_handlers(void* owner, decltype(save) saver, decltype(restore) restorer) {
    device = owner;
    save = saver;
    restore = restorer;
  }
};

struct BochsSetting {
  unsigned number = 0;
  const char* text = "";

  unsigned get() const { return number; }
  const char* getptr() const { return text; }
  const BochsSetting* operator->() const { return this; }
};

struct BochsSimulator {
  static BochsSetting get_param_num(const char* name);
  static BochsSetting get_param_bool(const char* name) { return get_param_num(name); }
  static BochsSetting get_param_enum(const char* name) { return get_param_num(name); }
  static BochsSetting get_param_string(const char* name) { return get_param_num(name); }
  static bx_list_c* get_bochs_root();
};
inline constexpr BochsSimulator kBochsSimulator;
inline constexpr const BochsSimulator* SIM = &kBochsSimulator;

// Stands in for a memory-safety error in the guest's kernel: once, at a chosen place, it makes
// chosen writes. They pass the memory gate as the running CPU's, so policies see them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "monitors/guest_os.h"
#include "monitors/hooks.h"
#include "monitors/injection/syntax.h"

namespace monitors::injection {

class Injector {
 public:
  // Throws emulator::InputError for a bad text, and from the run for a write that cannot be made.
  Injector(Hardware& hardware, GuestOs& os, std::string text);

  const std::string& text() const { return text_; }
  // Nothing if it has been.
  std::optional<std::string> why_not_made() const;

  std::uint64_t arrivals() const { return arrivals_; }
  // After the guest's and the adapter's state has been loaded.
  void resume_with(std::uint64_t arrivals);

 private:
  struct Place {
    sva::Physical address;
    std::uint64_t size;
    cpu::Requester writer;
  };

  void find_function();
  std::optional<sva::Virtual> find(const std::string& symbol) const;
  void on_arrival();
  void make(const Assignment& assignment);
  std::uint64_t value_of(const Expression& expression) const;
  Place place_of(const Expression& expression) const;
  Place field_of_vmcs(std::uint64_t encoding) const;
  sva::Physical ept_entry_for(std::uint64_t address) const;
  sva::Physical translate(std::uint64_t address) const;
  std::uint64_t read(const Place& place) const;
  [[noreturn]] void refuse(const std::string& why) const;

  Hardware& hardware_;
  GuestOs& os_;
  std::string text_;
  Fault fault_;
  std::optional<sva::Virtual> in_image_;
  std::optional<sva::Virtual> function_;
  std::uint64_t arrivals_ = 0;
  Hooks hooks_;
  KernelMap::Subscription modules_;
};

}  // namespace monitors::injection

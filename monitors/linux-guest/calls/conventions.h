// How programs call x86-64 Linux, and how it calls their signal handlers.
#pragma once

#include <functional>
#include <utility>

#include "sva/system_calls.h"

namespace monitors::linux_guest::calls {

class Conventions final : public sva::CallConventions {
 public:
  // For a call that the table lacks; empty if the kernel does too.
  using Namer = std::function<std::string(std::uint32_t number)>;

  explicit Conventions(Namer kernels_name) : kernels_name_(std::move(kernels_name)) {}

  sva::SystemCall decode(const sva::GeneralRegisters& registers, const Reader& read) const override;
  std::string name_of(const sva::GeneralRegisters& registers) const override;
  sva::GeneralRegisters idle_call() const override;
  std::uint64_t continuation() const override;
  bool is_error(std::uint64_t result) const override;
  std::uint64_t result_for(Error error) const override;
  std::optional<sva::SignalEntry> signal_entry(
      const sva::GeneralRegisters& registers) const override;
  std::vector<sva::Buffer> robust_buffers(sva::Virtual head, const Reader& read) const override;

 private:
  Namer kernels_name_;
};

}  // namespace monitors::linux_guest::calls

// How programs call amd64 FreeBSD, and how it calls their signal handlers.
#pragma once

#include <utility>

#include "monitors/freebsd-guest/calls/decoders.h"
#include "monitors/programs/call_table.h"
#include "sva/system_calls.h"

namespace monitors::freebsd_guest::calls {

// Whether it is `syscall` or `__syscall`, whose first argument names the call.
bool is_indirect(const sva::GeneralRegisters& registers);

class Conventions final : public sva::CallConventions {
 public:
  explicit Conventions(Namer kernels_name) : kernels_name_(std::move(kernels_name)) {}

  sva::Virtual argument_count_at(const sva::GeneralRegisters& registers) const override;
  sva::ProgramStart start(const sva::GeneralRegisters& registers,
                          std::span<const sva::AuxiliaryValue> auxiliary) const override;
  void decode_into(sva::SystemCall& result, const sva::GeneralRegisters& registers,
                   const Reader& read) const override;
  std::string name_of(const sva::GeneralRegisters& registers) const override;
  sva::GeneralRegisters idle_call() const override;
  std::optional<std::uint64_t> continuation() const override { return std::nullopt; }
  RegisterSet scratch_registers() const override;
  sva::CallResult result_in(const sva::GeneralRegisters& registers,
                            std::uint64_t flags) const override;
  sva::CallResult result_for(Error error) const override;
  void give(const sva::CallResult& result, sva::GeneralRegisters& registers,
            std::uint64_t& flags) const override;
  std::optional<sva::SignalEntry> signal_entry(
      const sva::GeneralRegisters& registers) const override;
  std::span<const std::byte> trampoline() const override;
  sva::ContextPlaces places_in(sva::Virtual context) const override;
  std::vector<sva::Buffer> robust_buffers(sva::Virtual head, const Reader& read) const override;

 private:
  Namer kernels_name_;
};

}  // namespace monitors::freebsd_guest::calls

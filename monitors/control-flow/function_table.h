// The functions of one stretch of code: where each may be entered, and which pieces belong to it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "monitors/symbols/symbol_table.h"
#include "sva/policy.h"

namespace monitors {

// What a function does to the pairing of calls and returns.
enum class Role : std::uint32_t {
  kPlain,
  kThunk,            // makes an indirect branch for others
  kReturnThunk,      // returns for others
  kSwitch,           // returns on another thread's stack
  kLastSwitch,       // the same, and its own thread is over
  kThreadStart,      // is where a new thread is first returned to
  kThreadEnd,        // switches, and is never switched back to
  kReturnHook,       // a tracer puts it in place of a return address, and it returns there itself
  kTracer,           // is called by a function's first instruction, and may go on elsewhere
  kRegisterSaver,    // pushes the registers under its own return address
  kUnwinder,         // returns past its callers
  kInterruptRelay,   // calls an interrupt's handler
  kTrapRelay,        // is offered a trap first, and may jump back into the entry code
  kPredictorFiller,  // calls places in itself, and drops the addresses that it pushes
  kFaultSkipper,     // goes on after an instruction that faults
};

// What a symbol's name says.
struct Naming {
  std::string_view function;  // that this symbol starts, or starts a piece of
  bool is_entry = true;
  Role role = Role::kPlain;
};

// From `first` up to the next piece.
struct Piece {
  sva::Virtual first;
  sva::Virtual function;  // equal for the pieces of one function, and of functions with one name
  Role role;
  std::uint32_t is_entry;
};

class FunctionTable {
 public:
  FunctionTable() = default;
  // Takes the symbols for code that lies within `bytes`, or reaches into them.
  FunctionTable(sva::VirtualRange bytes, const std::vector<Symbol>& symbols,
                const std::function<Naming(const Symbol&)>& naming_of);

  const Piece* piece_at(sva::Virtual address) const;
  const std::vector<Piece>& pieces() const { return pieces_; }

  void visit(sva::StateVisitor& visitor);

 private:
  sva::VirtualRange bytes_;
  std::vector<Piece> pieces_;
};

}  // namespace monitors

// Shows GDB the kernel and each module as a shared library, and serves a symbol file for each. The
// files are made from the guest's memory: nothing of the host can be reached through them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/bytes.h"
#include "tools/debugger/gdb/packets.h"
#include "tools/debugger/guest_view.h"

namespace tools::debugger::gdb {

// An empty one: GDB looks for libraries only if there is a program.
inline constexpr std::string_view kProgramPath = "/guest/machine";

class Libraries {
 public:
  explicit Libraries(const GuestView& guest) : guest_(guest) {}

  // GDB's library list, for the guest as it stands.
  std::string list() const;
  // The reply to what follows "vFile:".
  std::string serve(Fields request);

 private:
  struct Library {
    std::string path;
    std::vector<sva::VirtualRange> regions;
    std::optional<monitors::LoadedModule> module;  // or else the kernel
  };

  std::vector<Library> libraries() const;
  std::optional<emulator::Bytes> make_file(std::string_view path) const;
  std::string open(Fields request);

  const GuestView& guest_;
  std::map<std::uint64_t, emulator::Bytes> open_files_;
  std::uint64_t files_opened_ = 0;
};

}  // namespace tools::debugger::gdb

// One of the fixture kernels in FakeHardware's memory, as a loader would leave it, with a monitor.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "monitors/monitor.h"
#include "monitors/symbols/symbol_file.h"
#include "tests/monitors/fake_hardware.h"
#include "tests/monitors/recording_sink.h"

namespace monitors {

std::filesystem::path fixture(std::string_view name);

struct Loading {
  std::uint64_t slide = 0;
  bool with_symbols = true;  // after the last segment, as FreeBSD's loader puts them
};

class LoadedKernel {
 public:
  LoadedKernel(std::string_view name, MonitorOptions options, Loading loading = {});

  sva::Virtual at(std::string_view symbol) const;
  sva::Physical frame(sva::Virtual address) const;
  sva::Physical frame(std::string_view symbol) const { return frame(at(symbol)); }
  void set_system_call_entry(std::string_view symbol);
  // From the current CPU. Says whether it landed.
  template <typename T>
  bool store(sva::Physical target, const T& value) {
    hardware->memory().write({}, cpu::Physical(target.value()),
                             std::as_bytes(std::span(&value, 1)));
    return hardware->peek<T>(target) == value;
  }

  RecordingSink sink;
  FakeHardware* hardware;
  sva::Physical root;
  std::optional<Monitor> monitor;

 private:
  SymbolFile file_;
  Loading loading_;
};

}  // namespace monitors

#include "tools/debugger/gdb/session.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/debugger/gdb/registers.h"
#include "tools/text.h"

namespace tools::debugger::gdb {
namespace {

constexpr const char* kUnsupported = "";
constexpr const char* kDone = "OK";
constexpr const char* kMalformed = "E16";
constexpr const char* kBadAddress = "E0e";
constexpr const char* kReadOnly = "E.the guest is read-only, so that its run can be replayed";

std::vector<std::string> as_output(std::string_view text) {
  constexpr std::size_t kPiece = 1024;
  std::vector<std::string> packets;
  for (std::size_t sent = 0; sent < text.size(); sent += kPiece) {
    packets.push_back("O" + to_hex(text.substr(sent, kPiece)));
  }
  return packets;
}

// The signal, and what else GDB must know. With signal 0 it stops whatever it was doing.
std::string stop_fields(const Stop& stop) {
  switch (stop.reason) {
    case Stop::Reason::kStep:
    case Stop::Reason::kBreakpoint:
      return "05";
    case Stop::Reason::kWatchpoint:
      return fmt::format("05{}watch:{:x};",
                         stop.watchpoint.kind == Trap::Kind::kRead     ? "r"
                         : stop.watchpoint.kind == Trap::Kind::kAccess ? "a"
                                                                       : "",
                         stop.watchpoint.address.value());
    case Stop::Reason::kInterrupt:
      return "02";
    case Stop::Reason::kViolation:
    case Stop::Reason::kArrival:
      return "00";
    case Stop::Reason::kStartOfRecording:
      return "05replaylog:begin;";
    case Stop::Reason::kEndOfRecording:
      break;
  }
  return "05replaylog:end;";
}

}  // namespace

Session::Answer Session::answer(std::string_view packet) {
  if (const std::optional<Resume> resume = parse_resume(Fields(packet))) {
    const bool acknowledged = packet.starts_with('D') || packet.starts_with("vKill");
    return {std::vector<std::string>(acknowledged ? 1 : 0, kDone), resume};
  }
  if (Fields command(packet); command.skip("qRcmd,")) {
    const auto line = from_hex(command.rest());
    if (!line) return {{kMalformed}};
    Answer output = {as_output(run_monitor_command(*line, guest_, mentioned_, replay_, wishes_))};
    output.packets.emplace_back(kDone);
    return output;
  }
  return {{reply_to(Fields(packet))}};
}

std::vector<std::string> Session::report(const Stop& stop) {
  mentioned_ = selected_ = stop.cpu;
  std::vector<std::string> packets;
  if (!stop.message.empty()) packets = as_output(for_terminal(stop.message) + '\n');
  packets.push_back(fmt::format("T{}thread:{:x};", stop_fields(stop), stop.cpu + 1));
  return packets;
}

std::optional<std::string> Session::report_libraries(cpu::CpuIndex cpu) {
  // A client that never asked has no use for it.
  if (libraries_told_.empty() || libraries_.list() == libraries_told_) return std::nullopt;
  libraries_told_ = libraries_.list();
  selected_ = cpu;
  return fmt::format("T05library:;thread:{:x};", cpu + 1);
}

// A signal to deliver is ignored: a CPU has none.
std::optional<Resume> Session::parse_resume(Fields packet) const {
  using enum Resume::Kind;
  const std::string_view text = packet.rest();
  const cpu::CpuIndex cpu = stepping_.value_or(mentioned_);
  if (text == "c") return Resume{kContinue};
  if (text == "s") return Resume{kStep, cpu};
  if (text == "bc" && replay_ != nullptr) return Resume{kContinueBackwards};
  if (text == "bs" && replay_ != nullptr) return Resume{kStepBackwards, cpu};
  if (text == "D" || text.starts_with("D;")) return Resume{kDetach};
  if (text == "k" || text.starts_with("vKill;")) return Resume{kKill};
  if (!packet.skip("vCont;")) return std::nullopt;

  // A step comes first, and further actions can only make the other threads continue.
  Fields action(packet.until(';'));
  const std::string verb = lower_case(action.until(':').substr(0, 1));
  const std::optional<cpu::CpuIndex> named = cpu_of(action.rest());
  if (verb != "s" && verb != "c") return std::nullopt;
  return Resume{verb == "s" ? kStep : kContinue, named.value_or(cpu),
                named && packet.rest().empty()};
}

std::string Session::reply_to(Fields packet) {
  if (packet.skip("?")) return fmt::format("T05thread:{:x};", selected_ + 1);
  if (packet.skip("g")) return to_hex(join(register_values(guest_.processors(), selected_), ""));
  if (packet.skip("p")) {
    const std::vector<std::string> values = register_values(guest_.processors(), selected_);
    const auto number = hex_number(packet.rest());
    return number && *number < values.size() ? to_hex(values[*number]) : kMalformed;
  }
  if (packet.skip("m")) return read_memory(packet);
  if (packet.skip("G") || packet.skip("P") || packet.skip("M") || packet.skip("X"))
    return kReadOnly;
  if (packet.skip("H")) return select_thread(packet);
  if (packet.skip("T")) {
    const auto cpu = cpu_of(packet.rest());
    mentioned_ = cpu.value_or(mentioned_);
    return cpu ? kDone : kMalformed;
  }
  if (packet.skip("Z")) return change_trap(packet, /*insert=*/true);
  if (packet.skip("z")) return change_trap(packet, /*insert=*/false);
  if (packet.skip("vCont?")) return "vCont;c;C;s;S";
  if (packet.skip("vFile:")) return libraries_.serve(packet);
  return packet.skip("q") ? reply_to_query(packet) : kUnsupported;
}

std::string Session::reply_to_query(Fields packet) {
  if (packet.skip("Supported")) {
    // With `swbreak`, GDB trusts RIP as it is at a breakpoint.
    return fmt::format(
        "PacketSize={:x};QStartNoAckMode+;swbreak+;hwbreak+;qXfer:features:read+;"
        "qXfer:libraries:read+;qXfer:exec-file:read+{}",
        kLongestPacket, replay_ == nullptr ? "" : ";ReverseStep+;ReverseContinue+");
  }
  if (packet.skip("Xfer:")) return transfer(packet);
  if (packet.skip("Attached")) return "1";  // so that GDB detaches when it quits
  if (packet.rest() == "C") return fmt::format("QC{:x}", selected_ + 1);
  if (packet.skip("sThreadInfo")) return "l";
  if (packet.skip("fThreadInfo")) {
    std::vector<std::string> threads;
    while (threads.size() < guest_.processors().count()) {
      threads.push_back(fmt::format("{:x}", threads.size() + 1));
    }
    return "m" + join(threads, ",");
  }
  if (packet.skip("ThreadExtraInfo,")) {
    const auto cpu = cpu_of(packet.rest());
    if (!cpu) return kMalformed;
    const bool asleep = guest_.processors().other_registers(*cpu).asleep;
    return to_hex(for_terminal(guest_.whereabouts(*cpu)) + (asleep ? ", halted" : ""));
  }
  return kUnsupported;
}

std::string Session::transfer(Fields packet) {
  const std::string_view object = packet.until(':');
  if (!packet.skip("read:")) return kUnsupported;
  const std::string_view annex = packet.until(':');
  const auto offset = packet.number();
  const auto size = packet.number();
  std::string whole;
  if (object == "features" && annex == "target.xml") {
    whole = target_description();
  } else if (object == "libraries") {
    whole = libraries_told_ = libraries_.list();
  } else if (object == "exec-file") {
    whole = kProgramPath;
  } else {
    return kUnsupported;
  }
  if (!offset || !size || *offset > whole.size()) return kMalformed;
  const std::string part = whole.substr(*offset, std::min(*size, kMostBytesInReply));
  return (*offset + part.size() < whole.size() ? "m" : "l") + part;
}

// As much as is mapped, from the start.
std::string Session::read_memory(Fields packet) const {
  const auto first = packet.number();
  const auto size = packet.number();
  if (!first || !size) return kMalformed;
  const monitors::AddressSpace space = guest_.space(selected_);
  std::string bytes(std::min(*size, kMostBytesInReply), '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const sva::Virtual next(*first + done);
    const std::size_t part = std::min(bytes.size() - done, sva::kPageSize - next.page_offset());
    if (!space.read(next, std::as_writable_bytes(std::span(bytes).subspan(done, part)))) break;
    done += part;
  }
  return done == 0 ? kBadAddress : to_hex(bytes.substr(0, done));
}

std::string Session::select_thread(Fields packet) {
  const bool for_stepping = packet.skip("c");
  if (!for_stepping && !packet.skip("g")) return kMalformed;
  const auto cpu = cpu_of(packet.rest());
  if (!cpu && packet.rest() != "0" && packet.rest() != "-1") return kMalformed;
  if (for_stepping) {
    stepping_ = cpu;
  } else {
    mentioned_ = selected_ = cpu.value_or(selected_);
  }
  return kDone;
}

std::string Session::change_trap(Fields packet, bool insert) {
  const auto kind = packet.number();
  const auto address = packet.number();
  const auto size = packet.number(';');
  if (!kind || !address || !size) return kMalformed;
  if (*kind > static_cast<unsigned>(Trap::Kind::kAccess)) return kUnsupported;
  const Trap trap = {static_cast<Trap::Kind>(*kind), sva::Virtual(*address), *size};
  if (insert) return traps_.insert(trap, selected_) ? kDone : kBadAddress;
  traps_.remove(trap);
  return kDone;
}

std::optional<cpu::CpuIndex> Session::cpu_of(std::string_view thread) const {
  const std::uint64_t index = hex_number(thread).value_or(0) - 1;
  return index < guest_.processors().count() ? std::optional<cpu::CpuIndex>(index) : std::nullopt;
}

}  // namespace tools::debugger::gdb

#include "tools/commands/machine_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "emulator/input_error.h"
#include "emulator/store/log_reader.h"
#include "tools/output.h"
#include "tools/run/settings.h"
#include "tools/text.h"

namespace tools {
namespace {

using emulator::InputError;

emulator::PortForward parse_forward(std::string_view text) {
  constexpr std::string_view kKey = "forward=";
  const std::vector<std::string> ports =
      split(text.substr(std::min(kKey.size(), text.size())), ':');
  if (!text.starts_with(kKey) || ports.size() != 2) {
    throw InputError(fmt::format("'{}' is not forward=HOST:GUEST, such as forward=2222:22", text));
  }
  const auto port = [](std::string_view digits, std::uint16_t lowest) {
    return static_cast<std::uint16_t>(parse_whole_number(trim(digits), lowest, 65535));
  };
  return {.host = port(ports[0], 0), .guest = port(ports[1], 1)};
}

// The default name counts by itself, since a run beside this one may be just creating that log.
bool is_log(const std::filesystem::path& file) {
  std::error_code missing;
  return std::filesystem::is_regular_file(file, missing) &&
         (file.filename() == kDefaultLog || emulator::store::looks_like_log(file));
}

// SQLite's files beside a log in use hold parts of its recordings, and come and go.
bool is_beside_log(const std::string& file) {
  const std::size_t dash = std::min(file.rfind('-'), file.size());
  const std::string ending = file.substr(dash);
  return (ending == "-wal" || ending == "-shm" || ending == "-journal") &&
         is_log(file.substr(0, dash));
}

}  // namespace

emulator::BootModule parse_module(std::string_view text, const std::filesystem::path& folder) {
  text = trim(text);
  if (text.empty()) throw InputError("a module needs a file's name");
  const auto split_at = [&](std::size_t end) {
    return emulator::BootModule{folder / text.substr(0, end),
                                std::string(trim(text.substr(std::min(end, text.size()))))};
  };
  for (std::size_t end = 0; end != std::string_view::npos;) {
    end = text.find(' ', end + 1);
    std::error_code missing;
    if (std::filesystem::is_regular_file(split_at(end).file, missing)) return split_at(end);
  }
  return split_at(text.find(' '));
}

emulator::ShareImage read_share(const std::filesystem::path& folder) {
  if (folder.empty()) throw InputError("a folder's name is needed");
  return emulator::make_share_image(folder, [](const std::filesystem::path& file) {
    if (!is_log(file)) return is_beside_log(file);
    say(fmt::format("{} is a log, so it is not shared", for_terminal(file.string())));
    return true;
  });
}

emulator::NetworkOptions parse_network(std::string_view text) {
  const std::vector<std::string> parts = split(text, ',');
  if (parts.empty() || lower_case(trim(parts.front())) != "user") {
    throw InputError(fmt::format("'{}' is not user[,forward=HOST:GUEST]...", text));
  }
  emulator::NetworkOptions network;
  for (const std::string& part : std::span(parts).subspan(1)) {
    const emulator::PortForward forward = parse_forward(trim(part));
    if (forward.host != 0 &&
        std::ranges::count(network.forwards, forward.host, &emulator::PortForward::host) != 0) {
      throw InputError(fmt::format("the host's port {} is forwarded twice", forward.host));
    }
    network.forwards.push_back(forward);
  }
  return network;
}

std::string parse_device(std::string_view text) {
  const std::vector<std::string> names(emulator::kDeviceNames.begin(),
                                       emulator::kDeviceNames.end());
  std::string name = lower_case(trim(text));
  if (std::ranges::count(names, name) == 0) {
    throw InputError(fmt::format("there is no device '{}'; {}", text, suggestion(text, names)));
  }
  return name;
}

cpu::CacheGeometry parse_cache(std::string_view text) {
  using Shape = cpu::CacheGeometry;
  const std::vector<std::string> parts = split(lower_case(text), ',');
  if (parts.size() == 1 && trim(parts[0]) == "default") return {};
  const std::string_view size = parts.empty() ? "" : trim(parts[0]);
  if (parts.size() != 2 || !(size.ends_with('k') || size.ends_with('m'))) {
    throw InputError(fmt::format("'{}' is not default or SIZE,WAYS, such as 8M,16", text));
  }
  const unsigned shift = size.ends_with('k') ? 10 : 20;
  const Shape shape = {
      .bytes = parse_whole_number(size.substr(0, size.size() - 1), 1, Shape::kLargest >> shift)
               << shift,
      .ways = parse_whole_number(trim(parts[1]), Shape::kFewestWays, Shape::kMostWays)};
  if (!shape.is_possible()) {
    throw InputError(fmt::format("in '{}' each way must be a power of two of at least {}K", text,
                                 Shape::kFewestSets * Shape::kLineSize >> 10));
  }
  return shape;
}

emulator::ConsoleChoice parse_console(std::string_view text) {
  if (lower_case(text) == "auto") return emulator::ConsoleChoice::kAuto;
  if (lower_case(text) == "serial") return emulator::ConsoleChoice::kSerial;
  if (lower_case(text) == "screen") return emulator::ConsoleChoice::kScreen;
  throw InputError(fmt::format("'{}' is not auto, serial or screen", text));
}

}  // namespace tools

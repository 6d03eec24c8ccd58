#include "tools/integrity/ima_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "emulator/input_error.h"
#include "monitors/files/running_hash.h"
#include "tools/integrity/allowlist.h"
#include "tools/text.h"

namespace tools {
namespace {

using emulator::store::Measurement;

constexpr std::uint32_t kRegister = 10;
constexpr std::string_view kTemplate = "ima-ng";

std::string number(std::uint32_t value) {
  return std::string(emulator::as_text(emulator::bytes_of(value)));
}

std::string sized(std::string_view field) {
  return number(field.size()) + std::string(field);
}

std::string decoded(std::string_view digits) {
  const auto bytes = from_hex(digits);
  if (!bytes) throw emulator::InputError("the log has a measurement whose digest is not in hex");
  return std::string(emulator::as_text(*bytes));
}

std::string digest(sva::Algorithm algorithm, std::string_view data) {
  monitors::RunningHash hash(algorithm);
  hash.add(emulator::text_bytes(data));
  return std::string(emulator::as_text(hash.finish().bytes()));
}

// Spaces part the columns of the text.
std::string name_of(const Measurement& measurement) {
  std::string name = measurement.path.empty() ? "init_module" : for_terminal(measurement.path);
  std::ranges::replace(name, ' ', '_');
  return name;
}

std::string template_data(const Measurement& measurement) {
  return sized(measurement.algorithm + ':' + '\0' + decoded(measurement.digest)) +
         sized(name_of(measurement) + '\0');
}

std::string template_digest(const Measurement& measurement) {
  return digest(sva::Algorithm::kSha1, template_data(measurement));
}

}  // namespace

std::string aggregate_after(std::string_view before, const Measurement& next) {
  const std::string addition = digest(sva::Algorithm::kSha256, template_data(next));
  const std::string old = before.empty() ? std::string(addition.size(), '\0') : decoded(before);
  return in_hex(emulator::text_bytes(digest(sva::Algorithm::kSha256, old + addition)));
}

std::string as_ima_text(const Measurement& measurement) {
  return fmt::format("{} {} {} {}:{} {}\n", kRegister,
                     in_hex(emulator::text_bytes(template_digest(measurement))), kTemplate,
                     for_terminal(measurement.algorithm), measurement.digest, name_of(measurement));
}

std::string as_ima_binary(const Measurement& measurement) {
  return number(kRegister) + template_digest(measurement) + sized(kTemplate) +
         sized(template_data(measurement));
}

}  // namespace tools

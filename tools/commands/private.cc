// sva-emu private import|export|forget|list
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"
#include "policies/routing/routes.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/routing/file_records.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace routing = policies::routing;
using emulator::InputError;

constexpr const char* kUsage =
    R"(  import PATH FILE -o SEALED   Seals FILE. Put SEALED in the guest, at PATH
  export PATH SEALED -o FILE   Checks and opens a copy of the guest's file at PATH
  forget PATH                  Drops the record, so that the guest's file is lost
  list                         Prints the size and the path of each)";

std::string guest_path(const std::string& text) {
  if (!text.starts_with('/')) {
    throw InputError(
        fmt::format("'{}' is not a full path in the guest, such as /etc/shadow", text));
  }
  return routing::normal_path(text);
}

void write_output(const fs::path& output, const fs::path& input, std::string_view contents) {
  if (std::error_code missing; fs::equivalent(output, input, missing)) {
    throw InputError(fmt::format("{} cannot be both the input and the output", input.string()));
  }
  // Nobody else may read it.
  emulator::HostFile file(output.string(), output, O_RDWR | O_CREAT | O_TRUNC);
  file.write(0, emulator::text_bytes(contents));
}

void list_files(const FileRecords& records) {
  for (const std::string& path : records.paths()) {
    for (const routing::Version& version : records.look_up(path).versions) {
      print(fmt::format("{:>10} {}\n", version.size - routing::kImageOverhead, for_terminal(path)));
    }
  }
}

}  // namespace

ExitStatus private_command(const Invocation& invocation) {
  fs::path state;
  fs::path output;
  std::vector<std::string> words;
  OptionParser parser("sva-emu private", "Moves the private files of --routes in and out.", kUsage);
  parser.operands("ACTION", "As below, with its operands", words);
  parser.path_option("-o,--output", "The file to write; export prints without one", output);
  keys::add_state_option(parser, state);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;

  const std::map<std::string, std::string> operands = {
      {"import", " PATH FILE"}, {"export", " PATH SEALED"}, {"forget", " PATH"}, {"list", ""}};
  const auto action = operands.find(words.empty() ? "" : words.front());
  if (action == operands.end()) throw InputError("expected import, export, forget or list");
  const auto& [name, wanted] = *action;
  if (std::ssize(words) != 1 + std::ranges::count(wanted, ' ')) {
    throw InputError(fmt::format("expected: sva-emu private {}{}", name, wanted));
  }
  if (words.size() < 3 && !output.empty()) throw InputError(name + " writes no file");

  const FileRecords records(state);
  if (name == "list") {
    list_files(records);
    return ExitStatus::kClean;
  }
  const std::string path = guest_path(words[1]);
  if (name == "forget") {
    if (!records.has(path)) throw InputError("there is no record of " + path);
    records.keep(path, {});
  } else if (name == "import") {
    if (output.empty()) throw InputError("import needs -o FILE, for the sealed copy");
    const std::string image = records.sealed(read_file(words[2]));
    write_output(output, words[2], image);
    records.keep(path, routing::Record::of(routing::Version::of(image)));
    say(fmt::format("wrote {}; the guest needs it at {}", output.string(), path));
  } else if (const std::string contents = records.unsealed(path, read_file(words[2]));
             output.empty()) {
    print(contents);
  } else {
    write_output(output, words[2], contents);
  }
  return ExitStatus::kClean;
}

}  // namespace tools

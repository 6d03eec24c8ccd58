// sva-emu allowlist SOURCE...
#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <set>

#include "emulator/input_error.h"
#include "emulator/store/log_reader.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/integrity/allowlist.h"
#include "tools/integrity/signatures.h"
#include "tools/integrity/sources.h"
#include "tools/output.h"
#include "tools/run/settings.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace store = emulator::store;
using emulator::InputError;

class Lines {
 public:
  void add(std::string_view digest, std::string_view name) {
    if (const auto [line, is_new] = seen_.insert(allowlist_line(digest, name)); is_new) {
      text_ += *line;
    }
  }

  const std::string& text() const { return text_; }
  std::size_t count() const { return seen_.size(); }

 private:
  std::set<std::string> seen_;
  std::string text_;
};

void add_run(const fs::path& log, std::optional<store::RunId> run, sva::Algorithm algorithm,
             Lines& lines) {
  std::uint64_t denied = 0;
  for (const auto& row : store::LogReader(log).measurements_of_one_run(run)) {
    const store::Measurement& file = row.measurement;
    if (file.verdict == "denied") {
      ++denied;
    } else if (file.algorithm != name_of(algorithm)) {
      throw InputError(
          fmt::format("{0} has {1} digests; say --digest {1}", log.string(), file.algorithm));
    } else {
      lines.add(for_terminal(file.digest), file.path.empty() ? "-" : for_terminal(file.path));
    }
  }
  if (denied != 0) say(fmt::format("left out {} that the run denied", counted(denied, "file")));
}

}  // namespace

ExitStatus allowlist_command(const Invocation& invocation) {
  std::vector<std::string> sources;
  fs::path output;
  fs::path key;
  sva::Algorithm algorithm = sva::Algorithm::kSha256;
  std::optional<store::RunId> run;
  OptionParser parser(
      "sva-emu allowlist", "Lists the digests of files, for --allowlist.",
      "A folder stands for all that is below it, a .deb for the files in it, and a\n"
      "log for those that a run measured and did not deny.");
  parser.operands("SOURCE", "Folders, Debian packages, logs, or single files", sources);
  parser.path_option("-o,--output", "The file to write (default stdout)", output);
  parser.option("--digest", "NAME", "sha256 (default), sha1 or sha512",
                [&](const std::string& text) { algorithm = parse_algorithm(text); });
  parser.option("--run", "N", "The run of a log (default: the last that measured files)",
                [&](const std::string& text) {
                  run = static_cast<store::RunId>(
                      parse_whole_number(text, 1, std::numeric_limits<std::int64_t>::max()));
                });
  parser.path_option("--sign", "A private key in PEM, with which to write OUTPUT.sig too", key);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (sources.empty()) throw InputError("name a folder, .deb files or a log");
  if (!key.empty() && output.empty()) throw InputError("--sign needs -o FILE");
  if (run && std::ranges::none_of(sources, store::looks_like_log)) {
    throw InputError("--run needs a log among the sources");
  }
  for (const fs::path input : sources) {
    if (std::error_code missing;
        fs::equivalent(input, output, missing) || fs::equivalent(key, output, missing)) {
      throw InputError(fmt::format("{} would be overwritten", output.string()));
    }
  }

  Lines lines;
  for (const fs::path source : sources) {
    if (std::error_code missing;
        fs::is_regular_file(source, missing) && store::looks_like_log(source)) {
      add_run(source, run, algorithm, lines);
    } else {
      hash_files_in(source, algorithm,
                    [&](const HashedFile& file) { lines.add(in_hex(file.digest), file.name); });
    }
  }
  if (lines.count() == 0) throw InputError("there is no file to list");
  if (output.empty()) {
    print(lines.text());
    return ExitStatus::kClean;
  }
  const std::string signature = key.empty() ? "" : signature_of(lines.text(), key);
  write_file(output, lines.text());
  if (!key.empty()) write_file(signature_file_of(output), signature);
  say(fmt::format("wrote {} to {}{}", counted(lines.count(), "digest"), output.string(),
                  key.empty() ? "" : ", and signed it"));
  return ExitStatus::kClean;
}

}  // namespace tools

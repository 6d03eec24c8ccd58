#include "tools/cases/case_routing.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "policies/ghost/code/crypto.h"
#include "policies/routing/routes.h"
#include "tools/cases/script_player.h"
#include "tools/routing/file_records.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace routing = policies::routing;

class ScriptedTerminal final : public TrustedTerminal {
 public:
  ScriptedTerminal(std::vector<emulator::ScriptStep> script, const fs::path& transcript)
      : player_(std::move(script)), transcript_(transcript, std::ios::binary) {}

  void show(std::string_view text) override {
    transcript_ << text << std::flush;
    player_.write(text);
  }
  std::string typed() override { return player_.read(std::string::npos); }

 private:
  ScriptPlayer player_;
  std::ofstream transcript_;
};

// A case does the same every time, so its key is no secret.
void make_state(const TestCase& test, const ScratchFolder& folder, RunSettings& settings) {
  const bool is_for_signing = test.scratch && settings.state == test.scratch->path();
  if (!settings.state.empty() && !is_for_signing) return;
  const keys::StateFolder state(folder.path());
  if (is_for_signing) {
    fs::copy_file(keys::StateFolder(settings.state).key_file(), state.key_file());
  } else {
    state.keep(policies::ghost::sha256(emulator::text_bytes("test case machine")));
  }
  settings.state = folder.path();
}

}  // namespace

TestCase with_routing(TestCase test, RunSettings& settings) {
  if (settings.routing.routes.empty()) return test;
  if (std::ranges::count(settings.policies, "routing", &PolicyChoice::name) == 0) {
    settings.routing = {};
    std::ranges::move(std::exchange(test.terminal, {}), std::back_inserter(test.script));
    return test;
  }
  const auto folder = std::make_shared<const ScratchFolder>();
  make_state(test, *folder, settings);
  test.imported = folder;
  const routing::Routes routes = routing::parse_routes(settings.routing.routes);
  const FileRecords records(settings.state);
  for (auto& [in_guest, on_host] : test.files) {
    if (!routes.matches(routing::Resource::kDisk, in_guest)) continue;
    const std::string image = records.sealed(read_file(on_host));
    const fs::path copy = *folder / routing::digest_of(in_guest);
    write_file(copy, image);
    fs::permissions(copy, fs::status(on_host).permissions());
    records.keep(in_guest, routing::Record::of(routing::Version::of(image)));
    on_host = copy;
  }
  return test;
}

std::shared_ptr<TrustedTerminal> scripted_terminal(const std::vector<emulator::ScriptStep>& script,
                                                   const fs::path& transcript) {
  return std::make_shared<ScriptedTerminal>(script, transcript);
}

}  // namespace tools

#include "tools/run/snapshot.h"

#include <fmt/core.h>

#include <string>
#include <system_error>
#include <utility>

#include "emulator/input_error.h"
#include "tools/run/recipe.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::Bytes;
using emulator::ByteView;
using emulator::InputError;

// Of the snapshot that an incremental one builds on.
constexpr const char* kBase = "snapshot";

// A description is a row of strings, each after its 64-bit size: "setting", name, value; or
// "contents" or "digest", name, path, and those.
Bytes describe(const Recipe& recipe) {
  Bytes out;
  const auto add = [&](std::initializer_list<std::string_view> strings) {
    for (const std::string_view text : strings) {
      emulator::append(out, emulator::bytes_of(std::uint64_t{text.size()}));
      emulator::append(out, emulator::text_bytes(text));
    }
  };
  for (const auto& [name, value] : recipe.settings) add({"setting", name, value});
  for (const auto& [name, file] : recipe.files) {
    if (file.contents) {
      add({"contents", name, file.path, emulator::as_text(*file.contents)});
    } else {
      add({"digest", name, file.path, file.digest});
    }
  }
  return out;
}

Recipe recipe_in(ByteView description, const fs::path& snapshot) {
  const auto next = [&] {
    const auto size = emulator::read_at<std::uint64_t>(description, 0);
    const auto bytes = size ? emulator::slice(description, sizeof *size, *size) : std::nullopt;
    if (!bytes) throw InputError(fmt::format("the snapshot {} is damaged", snapshot.string()));
    description = description.subspan(sizeof *size + *size);
    return emulator::as_text(*bytes);
  };
  Recipe recipe;
  while (!description.empty()) {
    const std::string_view kind = next();
    const std::string name(next());
    if (kind == "setting") {
      recipe.settings[name] = next();
      continue;
    }
    emulator::store::RecipeFile& file = recipe.files[name] = {.path = std::string(next())};
    if (kind == "digest") {
      file.digest = next();
    } else {
      const ByteView contents = emulator::text_bytes(next());
      file.contents = std::make_shared<Bytes>(contents.begin(), contents.end());
    }
  }
  return recipe;
}

// The snapshot and those that it builds on, the oldest last. Digests rule out a loop.
std::vector<fs::path> chain_of(const fs::path& snapshot, std::span<const fs::path> images) {
  constexpr std::size_t kLongestChain = 1000;
  std::vector<fs::path> chain = {snapshot};
  while (chain.size() <= kLongestChain) {
    const Recipe recipe =
        recipe_in(emulator::SnapshotReader(chain.back()).description(), chain.back());
    const auto base = recipe.files.find(kBase);
    if (base == recipe.files.end()) return chain;
    chain.push_back(find_image(kBase, base->second, {chain.back(), images}));
  }
  throw InputError(fmt::format("the snapshot {} builds on more than {} others", snapshot.string(),
                               kLongestChain));
}

}  // namespace

RunSettings resumed(const RunSettings& asked) {
  const RunSettings saved =
      settings_of(recipe_in(emulator::SnapshotReader(asked.restore).description(), asked.restore),
                  {asked.restore, asked.images});
  const auto require_device = [&](bool wanted, bool there, std::string_view option) {
    if (!wanted || there) return;
    throw InputError(
        fmt::format("the snapshot {} is of a machine without {}, which cannot be added",
                    asked.restore.string(), option));
  };
  require_device(asked.machine.share != nullptr, saved.machine.share != nullptr, "--share");
  require_device(asked.machine.net.has_value(), saved.machine.net.has_value(), "--net");

  RunSettings settings = asked;
  emulator::MachineOptions& machine = settings.machine = saved.machine;
  machine.processors.engine = asked.machine.processors.engine;
  machine.disk_options = asked.machine.disk_options;
  machine.disk_options.allow_outside_backing |= saved.machine.disk_options.allow_outside_backing;
  if (asked.machine.share) machine.share = asked.machine.share;
  if (asked.machine.net) machine.net = asked.machine.net;
  settings.seed = saved.seed;
  settings.policies = saved.policies;
  settings.protect = saved.protect;
  settings.audit = saved.audit;
  settings.integrity = saved.integrity;
  settings.routing.routes = saved.routing.routes;
  settings.symbols.insert(settings.symbols.begin(), saved.symbols.begin(), saved.symbols.end());
  settings.copies = saved.copies;
  return settings;
}

RunSettings with_snapshot(const RunSettings& asked, bool names_policies) {
  RunSettings settings = resumed(asked);
  if (names_policies) settings.policies = asked.policies;
  settings.audit = asked.audit || (settings.audit && !names_policies);
  return settings;
}

Snapshots::Snapshots(emulator::Machine& machine, const RunSettings& settings)
    : machine_(machine), settings_(settings) {
  if (settings.restore.empty()) return;
  const std::vector<fs::path> chain = chain_of(settings.restore, settings.images);
  for (auto file = chain.rbegin(); file != chain.rend(); ++file) {
    fields_ = emulator::SnapshotReader(*file).load_pages(machine.sections());
  }
  restored_ = emulator::mark_pages(machine.sections());
}

void Snapshots::attach(monitors::Monitor& monitor) {
  machine_.add_section("monitor",
                       [&monitor](cpu::StateVisitor& visitor) { monitor.visit(visitor); });
  if (settings_.restore.empty()) return;
  machine_.sections().load(std::exchange(fields_, {}), emulator::Sections::Pages::kLeftOut);
}

void Snapshots::save(const SaveRequest& request) const {
  RunSettings settings = settings_;
  settings.machine.resuming = true;
  settings.continues.reset();
  if (!request.incremental) settings.restore.clear();
  emulator::write_snapshot(request.file, describe(recipe_of(settings)), machine_.sections(),
                           request.incremental ? restored_ : emulator::PageMarks());
}

void Snapshots::save_state(const fs::path& file) const {
  emulator::write_snapshot(file, {}, machine_.sections());
}

void require_savable(const RunSettings& settings, const SaveRequest& request) {
  if (settings.machine.disk_options.write_through) {
    throw InputError("a run with --write-through cannot be saved, because its images change");
  }
  if (request.incremental && (settings.restore.empty() || settings.continues)) {
    throw InputError("--incremental needs a snapshot from --restore to build on");
  }
  if (fs::weakly_canonical(fs::absolute(request.file)) ==
      fs::weakly_canonical(fs::absolute(settings.log))) {
    throw InputError(request.file.string() + " cannot be both the log and the snapshot");
  }
  emulator::require_place_for_snapshot(request.file);
  if (settings.restore.empty()) return;
  for (const fs::path& base : chain_of(settings.restore, settings.images)) {
    if (std::error_code missing; fs::equivalent(base, request.file, missing)) {
      throw InputError(fmt::format(
          "this run begins with {}, so it must be saved under another name", base.string()));
    }
  }
}

}  // namespace tools

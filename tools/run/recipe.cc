#include "tools/run/recipe.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "emulator/boot/image_file.h"
#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"
#include "emulator/store/log_reader.h"
#include "policies/registry.h"
#include "tools/files.h"
#include "tools/integrity/request.h"
#include "tools/output.h"
#include "tools/run/copies.h"
#include "tools/run/ledger.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace store = emulator::store;
using emulator::Bytes;
using emulator::InputError;
using Keep = Ledger::Keep;
using Name = const std::string&;

constexpr std::uintmax_t kHuge = std::uintmax_t{256} << 20;

// The lists name every field in a structured binding, so that a new one fails to compile until it
// is either listed or seen to be of no matter to the guest.

void list(Ledger& ledger, emulator::DiskOptions& options) {
  auto& [write_through, allow_outside_backing, cache_folder, on_progress, on_failure,
         before_replacing, replaced_blocks] = options;
  ledger.number("write-through", write_through);
  ledger.number("allow-outside-backing", allow_outside_backing);
}

void list(Ledger& ledger, cpu::ProcessorOptions& options) {
  auto& [count, model, engine, cache] = options;
  ledger.number("cpus", count);
  ledger.text("cpu", model);
  ledger.maybe("cache", cache, [&](cpu::CacheGeometry& geometry) {
    auto& [bytes, ways] = geometry;
    ledger.number("cache.bytes", bytes);
    ledger.number("cache.ways", ways);
  });
}

void list(Ledger& ledger, emulator::NetworkOptions& options) {
  // The guest cannot tell, and no file should be able to open a port.
  [[maybe_unused]] auto& [forwards] = options;
  static_cast<void>(ledger);
}

void list_chance(Ledger& ledger, emulator::Seed& seed, std::chrono::sys_seconds& start_time) {
  std::string digits = seed.hex();
  ledger.text("full-seed", digits);
  seed = emulator::Seed::from_hex(digits);
  auto seconds = start_time.time_since_epoch().count();
  ledger.number("start-time", seconds);
  start_time = std::chrono::sys_seconds(std::chrono::seconds(seconds));
}

void list(Ledger& ledger, emulator::MachineOptions& options) {
  auto& [kernel, initrd, command_line, modules, guest, firmware, disks, disk_options, share, net,
         devices, iommu, console, memory_bytes, processors, seed, start_time, resuming] = options;
  ledger.number("memory", memory_bytes);
  list(ledger, processors);
  list_chance(ledger, seed, start_time);
  ledger.number("console", console, static_cast<std::uint64_t>(emulator::ConsoleChoice::kScreen));
  ledger.maybe("net", net, [&](emulator::NetworkOptions& network) { list(ledger, network); });
  ledger.contents("share", share);
  ledger.items("device", devices,
               [&](Name name, std::string& device) { ledger.text(name, device); });
  ledger.number("iommu", iommu);

  list(ledger, disk_options);
  ledger.disk("guest", guest, disk_options);
  ledger.items("disk", disks,
               [&](Name name, fs::path& image) { ledger.disk(name, image, options.disk_options); });
  if (!guest.empty()) ledger.file("firmware", firmware, Keep::kContents);

  ledger.number("resuming", resuming);
  if (resuming) return;
  ledger.file("kernel", kernel, Keep::kContents);
  ledger.file("initrd", initrd, Keep::kContents);
  ledger.text("append", command_line);
  ledger.items("module", modules, [&](Name name, emulator::BootModule& module) {
    auto& [file, arguments] = module;
    ledger.file(name, file, Keep::kContents);
    ledger.text(name + ".arguments", arguments);
  });
}

void list(Ledger& ledger, Name item, monitors::Relaxation& relaxation) {
  auto& [rule, kind, symbol, module, reason] = relaxation;
  ledger.text(item + ".rule", rule);
  ledger.number(item + ".kind", kind,
                static_cast<std::uint64_t>(monitors::Relaxation::Kind::kException));
  ledger.text(item + ".symbol", symbol);
  ledger.text(item + ".module", module);
  ledger.text(item + ".reason", reason);
}

void list(Ledger& ledger, Name item, ProtectedProgram& program) {
  auto& [path, pin] = program;
  ledger.text(item, path);
  auto manifest = pin.empty() ? nullptr : std::make_shared<const Bytes>(pin);
  ledger.contents(item + ".pin", manifest);
  if (manifest) pin = *manifest;
}

void list_policies(Ledger& ledger, std::vector<PolicyChoice>& policies, bool can_deny) {
  ledger.items("policy", policies, [&](Name item, PolicyChoice& choice) {
    auto& [name, named, relaxations, source] = choice;
    ledger.text(item, name);
    ledger.number(item + ".named", named);
    ledger.items(item + ".relaxation", relaxations,
                 [&](Name part, monitors::Relaxation& each) { list(ledger, part, each); });
    ledger.text(item + ".source", source.text);
    if (!source.text.empty()) return ledger.text(item + ".file", source.path);
    const auto definition = policies::find(name);
    if (!definition) throw InputError(fmt::format("this version has no policy '{}'", name));
    if (can_deny || definition->changes_the_run)
      ledger.revision(item + ".revision", "the policy " + name,
                      std::to_string(definition->revision));
  });
}

void list_symbols(Ledger& ledger, std::vector<fs::path>& symbols) {
  ledger.items("symbols", symbols, [&](Name name, fs::path& file) {
    ledger.file(name, file, Keep::kContentsUnlessHuge);
  });
}

// Where a run stopped is in its journal, whatever the cause.
void list(Ledger& ledger, RunSettings& settings) {
  auto& [machine, seed, policies, protect, symbols, audit, stop_on_violation, timeout, log, command,
         statistics, perf_map, record, restore, images, continues, save, state, integrity,
         injections, routing, copies] = settings;
  ledger.revision("machine-revision", "the machine", std::to_string(emulator::kMachineRevision));
  ledger.number("audit", audit);
  list_policies(ledger, policies, !audit);
  ledger.items("protect", protect,
               [&](Name item, ProtectedProgram& program) { list(ledger, item, program); });
  if (std::ranges::count(policies, "integrity", &PolicyChoice::name) != 0) list(ledger, integrity);
  // As with --net, no file should be able to reach the host's terminals or ports.
  if (std::ranges::count(policies, "routing", &PolicyChoice::name) != 0) {
    ledger.text("routes", routing.routes);
  }
  ledger.items("inject", injections,
               [&](Name name, std::string& text) { ledger.text(name, text); });
  ledger.maybe("seeded", seed, [&](std::uint64_t& number) { ledger.number("seed", number); });
  ledger.maybe("live", continues, [&](store::RunId& run) { ledger.number("continues", run); });
  // Nobody else has the snapshot that --live begins with.
  ledger.file("snapshot", restore, continues ? Keep::kContents : Keep::kDigest);
  list(ledger, machine);
  list_symbols(ledger, symbols);
}

Copies& copies_of(RunSettings& settings) {
  if (!settings.copies) settings.copies = std::make_shared<Copies>();
  return *settings.copies;
}

std::shared_ptr<const Bytes> contents_of(const fs::path& path) {
  const emulator::HostFile file(path.string(), path, O_RDONLY);
  return std::make_shared<Bytes>(file.read_up_to(0, file.size()));
}

class Writer final : public Ledger {
 public:
  explicit Writer(RunSettings& settings) : copies_(copies_of(settings)) {}

  void text(Name name, std::string& value) override { recipe.settings[name] = value; }
  void revision(Name name, Name /*what*/, std::string ours) override { text(name, ours); }

  void file(Name name, fs::path& path, Keep keep) override {
    if (path.empty()) return;
    store::RecipeFile& entry = recipe.files[name] = {.path = copies_.original_of(path)};
    require_readable_file(path);
    if (keep == Keep::kContents || (keep != Keep::kDigest && fs::file_size(path) <= kHuge)) {
      entry.contents = contents_of(path);
    } else {
      entry.digest = digest_of_file(path);
    }
  }

  void disk(Name name, fs::path& image, emulator::DiskOptions& options) override {
    if (image.empty()) return;
    recipe.files[name] = {.path = copies_.original_of(image),
                          .digest = digest_of_disk(image, options)};
  }

  void contents(Name name, std::shared_ptr<const Bytes>& bytes) override {
    if (bytes) recipe.files[name] = {.contents = bytes};
  }

  Recipe recipe;

 private:
  const Copies& copies_;
};

class Reader final : public Ledger {
 public:
  Reader(const Recipe& recipe, const Whereabouts& where, RunSettings& settings,
         std::optional<store::RunId> run)
      : recipe_(recipe), where_(where), settings_(settings), run_(run) {}

  void text(Name name, std::string& value) override {
    if (const auto found = recipe_.settings.find(name); found != recipe_.settings.end()) {
      value = found->second;
      used_settings_.insert(name);
    }
  }

  void revision(Name name, Name what, std::string ours) override {
    std::string theirs = "none";
    text(name, theirs);
    if (theirs != ours) {
      throw InputError(fmt::format(
          "{} was made with revision {} of {}, and this sva-emu has revision {}, which would run "
          "differently",
          where_.holder.string(), theirs, what, ours));
    }
  }

  void file(Name name, fs::path& path, Keep /*keep*/) override {
    const store::RecipeFile* entry = find(name);
    if (entry == nullptr) return;
    const std::string role = name.substr(0, name.find('.'));
    if (!entry->contents) {
      path = find_image(role, *entry, where_);
      return;
    }
    path = copies_of(settings_).add(entry->path, *entry->contents);
    if (run_ && role != "snapshot" && fs::path(entry->path).is_absolute())
      say_if_changed(role, *entry);
  }

  void disk(Name name, fs::path& image, emulator::DiskOptions& options) override {
    const store::RecipeFile* entry = find(name);
    if (entry == nullptr) return;
    image = find_image("disk image", *entry, where_, [&](const fs::path& candidate) {
      (*recorded_paths_)[candidate] = entry->path;
      if (run_) undo_writes(options);
      return digest_of_disk(candidate, options);
    });
  }

  void contents(Name name, std::shared_ptr<const Bytes>& bytes) override {
    if (const store::RecipeFile* entry = find(name)) bytes = entry->contents;
  }

  void require_all_used() const {
    const auto require = [&](const auto& entries, const std::set<std::string>& used) {
      for (const auto& [name, entry] : entries) {
        if (used.contains(name)) continue;
        throw InputError(fmt::format("{} is from a newer sva-emu: this one has no setting '{}'",
                                     where_.holder.string(), name));
      }
    };
    require(recipe_.settings, used_settings_);
    require(recipe_.files, used_files_);
  }

 private:
  const store::RecipeFile* find(Name name) {
    used_files_.insert(name);
    const auto found = recipe_.files.find(name);
    return found == recipe_.files.end() ? nullptr : &found->second;
  }

  void undo_writes(emulator::DiskOptions& options) const {
    options.replaced_blocks = [log = where_.holder, since = settings_.continues.value_or(*run_),
                               paths = recorded_paths_](const fs::path& image, const auto& take) {
      store::LogReader(log).replaced_blocks(since, paths->at(image), take);
    };
  }

  static void say_if_changed(Name role, const store::RecipeFile& entry) {
    std::error_code missing;
    const std::uintmax_t size = fs::file_size(entry.path, missing);
    bool same = !missing && size == entry.contents->size();
    try {
      same = same && *contents_of(entry.path) == *entry.contents;
    } catch (const InputError&) {
      same = false;
    }
    if (same) return;
    say(fmt::format("the {} {} {}, so the log's copy is used", role, entry.path,
                    missing ? "is missing" : "has changed"));
  }

  const Recipe& recipe_;
  const Whereabouts& where_;
  RunSettings& settings_;
  std::optional<store::RunId> run_;
  std::set<std::string> used_settings_;
  std::set<std::string> used_files_;
  // The log knows an image's replaced blocks by where it was then.
  std::shared_ptr<std::map<fs::path, fs::path>> recorded_paths_ =
      std::make_shared<std::map<fs::path, fs::path>>();
};

class PipeCopier final : public Ledger {
 public:
  explicit PipeCopier(RunSettings& settings) : settings_(settings) {}

  void file(Name name, fs::path& path, Keep keep) override {
    if (std::error_code unreadable; keep == Keep::kDigest || !fs::is_fifo(path, unreadable)) return;
    const emulator::ImageFile pipe(name, path, settings_.machine.memory_bytes);
    path = copies_of(settings_).add(name, pipe.bytes());
  }

  void text(Name /*name*/, std::string& /*value*/) override {}
  void revision(Name /*name*/, Name /*what*/, std::string /*ours*/) override {}
  void disk(Name /*name*/, fs::path& /*image*/, emulator::DiskOptions& /*options*/) override {}
  void contents(Name /*name*/, std::shared_ptr<const Bytes>& /*bytes*/) override {}

 private:
  RunSettings& settings_;
};

}  // namespace

Recipe recipe_of(RunSettings settings) {
  Writer writer(settings);
  list(writer, settings);
  return std::move(writer.recipe);
}

Recipe recipe_of_observers(RunSettings settings) {
  Writer writer(settings);
  list_policies(writer, settings.policies, /*can_deny=*/false);
  list_symbols(writer, settings.symbols);
  return std::move(writer.recipe);
}

void copy_pipes(RunSettings& settings) {
  PipeCopier copier(settings);
  list(copier, settings);
}

RunSettings settings_of(const Recipe& recipe, const Whereabouts& where,
                        std::optional<store::RunId> run) {
  for (const fs::path& image : where.images) require_readable_file(image);
  RunSettings settings;
  settings.images.assign(where.images.begin(), where.images.end());
  Reader reader(recipe, where, settings, run);
  list(reader, settings);
  reader.require_all_used();
  return settings;
}

std::vector<PolicyChoice> observers_of(const Recipe& recipe, const Whereabouts& where,
                                       RunSettings& settings) {
  Reader reader(recipe, where, settings, std::nullopt);
  std::vector<PolicyChoice> policies;
  std::vector<fs::path> symbols;
  list_policies(reader, policies, /*can_deny=*/false);
  list_symbols(reader, symbols);
  reader.require_all_used();
  settings.symbols.insert(settings.symbols.end(), symbols.begin(), symbols.end());
  return policies;
}

}  // namespace tools

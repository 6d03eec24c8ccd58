// Usage, in the build folder: fuzz [--target=NAME [--scale=N] [LIBFUZZER-OPTION...] [INPUT...]]
// Lists the targets, or fuzzes one from its seeds, or gives it the inputs that are named.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "cpu-model/check.h"
#include "emulator/input_error.h"
#include "emulator/store/records.h"
#include "tests/fuzz/target.h"
#include "tests/monitors/kernel_tables.h"
#include "tools/files.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace fuzz {
namespace {

namespace fs = std::filesystem;

Target chosen;
fs::path chosen_folder;
std::uint64_t inputs_tried = 0;
std::uint64_t inputs_taken = 0;

std::vector<Target> all_targets() {
  std::vector<Target> all;
  for (const auto group :
       {symbol_targets, image_targets, device_targets, text_targets, log_targets}) {
    for (const Target& target : group()) all.push_back(target);
  }
  return all;
}

bool is_taken(ByteView input) try {
  return chosen.take(input);
} catch (const emulator::InputError&) {
  return false;
} catch (const emulator::store::BadLog&) {
  return false;
}

// Fuzzing proves little if nearly all inputs are turned away at the door.
void judge_depth() {
  constexpr std::uint64_t kFewest = 25;
  const bool is_deep = inputs_taken >= kFewest;
  fmt::print("{}: {} of {} inputs got all the way in{}\n", chosen.name, inputs_taken, inputs_tried,
             is_deep ? "" : ", so the target is broken");
  std::fflush(stdout);
  if (!is_deep) _exit(EXIT_FAILURE);
}

// As a list, because the order of a folder would differ between hosts.
std::string write_seeds() {
  std::string list;
  unsigned number = 0;
  for (const Bytes& seed : chosen.seeds()) {
    const fs::path file = chosen_folder / fmt::format("seed-{}", ++number);
    tools::write_file(file, emulator::as_text(seed));
    cpu::check(chosen.take(seed), "every seed gets all the way in");
    list += (list.empty() ? "" : ",") + file.string();
  }
  return list;
}

std::string value_of(std::string_view option, const std::vector<std::string>& words) {
  const auto found = std::ranges::find_if(
      words, [&](const std::string& word) { return word.starts_with(option); });
  return found == words.end() ? "" : found->substr(option.size());
}

// libFuzzer passes over options with two dashes, and of the others the last counts.
std::vector<std::string> prepare(std::vector<std::string> words) {
  const std::vector<Target> targets = all_targets();
  const std::string name = value_of("--target=", words);
  const auto found = std::ranges::find(targets, name, &Target::name);
  if (found == targets.end()) {
    for (const Target& target : targets) fmt::print("{}\n", target.name);
    std::exit(words.size() == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  chosen = *found;
  chosen_folder = fs::path("tests/fuzz/runs") / name;
  fs::remove_all(chosen_folder);
  fs::create_directories(chosen_folder);
  const std::string seeds = write_seeds();
  const std::string given = value_of("--scale=", words);
  const std::uint64_t scale = given.empty() ? 1 : std::stoul(given);
  if (std::ranges::count_if(words, [](const auto& word) { return !word.starts_with('-'); }) == 1) {
    std::atexit(judge_depth);
    // Hints from comparisons include the host's addresses, and so differ from run to run.
    words.insert(words.begin() + 1, {"-seed=1", "-seed_inputs=" + seeds, "-mutate_depth=2",
                                     fmt::format("-use_cmp={:d}", scale > 1),
                                     fmt::format("-runs={}", chosen.runs * scale)});
  }
  words.insert(words.begin() + 1, {"-timeout=60", "-detect_leaks=0", "-print_funcs=0",
                                   fmt::format("-artifact_prefix=tests/fuzz/runs/{}-", name)});
  return words;
}

}  // namespace

const fs::path& work_folder() {
  return chosen_folder;
}

// Written in place, because ext4 flushes a file that is emptied and written again.
fs::path as_file(ByteView contents) {
  static const fs::path file = chosen_folder / "input";
  static const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  cpu::check(pwrite(descriptor, contents.data(), contents.size(), 0) == std::ssize(contents) &&
                 ftruncate(descriptor, std::ssize(contents)) == 0,
             "the input can be written");
  return file;
}

Bytes contents_of(const fs::path& file) {
  return copy_of(tools::read_file(file));
}

Bytes copy_of(std::string_view text) {
  const ByteView bytes = emulator::text_bytes(text);
  return {bytes.begin(), bytes.end()};
}

}  // namespace fuzz

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  static std::vector<std::string> words = fuzz::prepare({*arguments, *arguments + *count});
  static std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  *count = static_cast<int>(pointers.size());
  pointers.push_back(nullptr);
  *arguments = pointers.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ++fuzz::inputs_tried;
  fuzz::inputs_taken += fuzz::is_taken(std::as_bytes(std::span(data, size))) ? 1 : 0;
  return 0;
}

// Most formats here are full of offsets, so most changes leave the other bytes where they are.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  constexpr std::size_t kWindow = 8;
  std::mt19937_64 random(seed);
  const std::uint64_t kind = random() % 8;
  if (size <= kWindow || kind < 2) return LLVMFuzzerMutate(data, size, room);
  if (kind == 2) return size - 1 - (random() % (size - 1) >> random() % 8);  // cut short
  if (kind < 6) {
    LLVMFuzzerMutate(data + (random() % (size - kWindow + 1)), kWindow, kWindow);
  } else {
    monitors::mutate(std::as_writable_bytes(std::span(data, size)), random);
  }
  return size;
}

// No reader needs more at once than the 128 MiB in which a kernel is searched for.
extern "C" const char* __asan_default_options() {
  return "handle_abort=1:handle_sigill=1:quarantine_size_mb=16:malloc_context_size=4:"
         "max_allocation_size_mb=160";
}

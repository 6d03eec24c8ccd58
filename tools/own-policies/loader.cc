#include "tools/own-policies/loader.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "cpu-model/jit/disk_cache.h"
#include "emulator/disks/host_file.h"
#include "emulator/input/raw_terminal.h"
#include "emulator/input_error.h"
#include "emulator/sha256.h"
#include "policies/registry.h"
#include "tools/output.h"
#include "tools/own-policies/compiler.h"

namespace tools {
namespace {

using emulator::InputError;
using emulator::text_bytes;

constexpr std::uint64_t kCacheBytes = std::uint64_t{64} << 20;
constexpr std::size_t kLongestName = 64;

// By the digest of the source.
std::map<std::string, OwnPolicy>& loaded() {
  static std::map<std::string, OwnPolicy> policies;
  return policies;
}

cpu::DiskCache cache() {
  const std::filesystem::path folder = emulator::user_cache_folder();
  return cpu::DiskCache(folder.empty() ? folder : folder / "policies", kCacheBytes);
}

std::string digest_of(const PolicySource& source) {
  return emulator::Sha256::of(text_bytes(source.text));
}

std::string suffix_for(const std::string& digest) {
  return "." + digest.substr(0, 16);
}

// What goes wrong while it arms is the policy's refusal, and no failure of the emulator.
class Guarded final : public sva::Policy {
 public:
  explicit Guarded(const sva::PolicyDefinition& own) : name_(own.name), make_(own.make) {}

  void arm(sva::Context& context) override {
    try {
      policy_ = make_();
      policy_->arm(context);
    } catch (const sva::CannotArm& refusal) {
      refuse(refusal.what());
    } catch (const std::exception& error) {
      refuse(std::string("it threw an exception: ") + error.what());
    } catch (...) {
      refuse("it threw something that is no std::exception");
    }
  }
  void visit(sva::StateVisitor& visitor) override { policy_->visit(visitor); }

 private:
  // At once, and not only in the summary: the guest is about to run without it.
  [[noreturn]] void refuse(const std::string& why) const {
    start_line();
    say(fmt::format("warning: the guest runs on without the policy {}: {}", name_, why));
    throw sva::CannotArm(why);
  }

  std::string name_;
  std::function<std::unique_ptr<sva::Policy>()> make_;
  std::unique_ptr<sva::Policy> policy_;
};

std::string explain_loading(const std::string& error) {
  constexpr std::string_view kUndefined = "undefined symbol: ";
  const std::size_t at = error.find(kUndefined);
  if (at == std::string::npos) return error;
  const std::string symbol = error.substr(at + kUndefined.size());
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return fmt::format("it uses {}, which nothing defines", plain ? plain.get() : symbol);
}

// From memory, as the user's folders may forbid execution. The descriptor stays open, because the
// dynamic linker would take another file with its number for this one.
void* open_library(const PolicySource& source, emulator::ByteView library) {
  const int file = memfd_create("policy", MFD_CLOEXEC);
  if (file < 0 || write(file, library.data(), library.size()) != std::ssize(library)) {
    throw std::system_error(errno, std::generic_category(), "cannot load " + source.path);
  }
  void* handle = dlopen(fmt::format("/proc/self/fd/{}", file).c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) {
    throw InputError(
        fmt::format("cannot load the policy {}: {}", source.path, explain_loading(dlerror())));
  }
  return handle;
}

void check_name(const PolicySource& source, const std::string& name) {
  if (name.empty() || name.size() > kLongestName ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
    throw InputError(fmt::format("{}: '{}' cannot name a policy; use up to {} of a-z, 0-9, - and _",
                                 source.path, name, kLongestName));
  }
  if (policies::find(name) || name == "default" || name == "none" || name == "version") {
    throw InputError(fmt::format("{}: the name '{}' is sva-emu's own", source.path, name));
  }
}

// Or else a policy's bug would pass for the emulator's.
void explain_crashes() {
  static constexpr std::string_view kNote =
      "\nsva-emu: crashed with a policy of your own loaded, which is the likely cause; to find the "
      "place, run it under gdb with --engine interp\n";
  struct sigaction action = {};
  action.sa_handler = [](int signal) {
    emulator::RawTerminal::restore();
    static_cast<void>(write(STDERR_FILENO, kNote.data(), kNote.size()));
    static_cast<void>(raise(signal));
  };
  action.sa_flags = SA_RESETHAND;
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT}) {
    sigaction(signal, &action, nullptr);
  }
}

const OwnPolicy& open_policy(const PolicySource& source, CompiledPolicy compiled) {
  explain_crashes();
  const std::string digest = digest_of(source);
  void* define = dlsym(open_library(source, compiled.library),
                       ("sva_define_policy" + suffix_for(digest)).c_str());
  if (define == nullptr) {
    throw InputError(fmt::format(
        "{} defines no policy; end it with SVA_POLICY(YourClass, .name = \"your-name\")",
        source.path));
  }
  sva::PolicyDefinition definition;
  reinterpret_cast<void (*)(sva::PolicyDefinition&)>(define)(definition);
  check_name(source, definition.name);
  // So an edited policy never loads the state that another text has saved.
  definition.revision = std::stoul(digest.substr(0, 8), nullptr, 16);
  definition.make = [own = definition] { return std::make_unique<Guarded>(own); };
  return loaded()[digest] = {std::move(definition), std::move(compiled.bitcode)};
}

const OwnPolicy* find_known(const PolicySource& source) {
  const std::string digest = digest_of(source);
  if (const auto known = loaded().find(digest); known != loaded().end()) return &known->second;
  auto bitcode = cache().find(text_bytes("bitcode " + digest));
  auto library = cache().find(text_bytes("library " + digest));
  if (!bitcode || !library) return nullptr;
  return &open_policy(source, {std::move(*bitcode), std::move(*library)});
}

}  // namespace

const OwnPolicy& load_policy(const PolicySource& source) {
  if (const OwnPolicy* known = find_known(source)) return *known;
  require_plain_text(source);
  say("compiling " + source.path);
  const std::string digest = digest_of(source);
  CompiledPolicy compiled = compile_policy(source, suffix_for(digest));
  cache().keep(text_bytes("bitcode " + digest), compiled.bitcode);
  cache().keep(text_bytes("library " + digest), compiled.library);
  return open_policy(source, std::move(compiled));
}

const OwnPolicy& trusted_policy(const PolicySource& source) {
  if (const OwnPolicy* known = find_known(source)) return *known;
  throw InputError(fmt::format(
      "this needs the recorded C++ policy {}, which you have not run with this sva-emu; it would "
      "have all your rights, so add --trust-code only if you trust whoever made the recording",
      source.path));
}

bool has_loaded_policies() {
  return !loaded().empty();
}

std::optional<sva::PolicyDefinition> loaded_policy(std::string_view name) {
  for (const auto& [digest, policy] : loaded()) {
    if (policy.definition.name == name) return policy.definition;
  }
  return std::nullopt;
}

}  // namespace tools

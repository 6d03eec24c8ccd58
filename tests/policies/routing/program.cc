#include "tests/policies/routing/program.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>

namespace policies::routing {
namespace {

constexpr std::array kWordRegisters = {sva::kRax, sva::kRdi, sva::kRsi, sva::kRdx,
                                       sva::kR10, sva::kR8,  sva::kR9};

struct Snapshot final : sva::StateVisitor {
  bool loading() const override { return is_loading; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    if (!is_loading) return static_cast<void>(saved.insert(saved.end(), data.begin(), data.end()));
    std::copy_n(saved.begin() + next, data.size(), data.begin());
    next += std::ssize(data);
  }

  bool is_loading = false;
  std::vector<std::byte> saved;
  std::ptrdiff_t next = 0;
};

std::int64_t on_host(const Words& call) {
  // The first would wait for every disk of the host's, and the others would end the test.
  if (call[0] == SYS_sync || call[0] == SYS_execve || call[0] == SYS_exit_group) return 0;
  const long result =
      syscall(static_cast<long>(call[0]), call[1], call[2], call[3], call[4], call[5], call[6]);
  return result == -1 ? -errno : result;
}

}  // namespace

RoutedProgram::RoutedProgram() {
  std::string name = std::filesystem::canonical(testing::TempDir()) / "routing-XXXXXX";
  folder_ = mkdtemp(name.data());
  boot();
}

RoutedProgram::~RoutedProgram() {
  std::filesystem::remove_all(folder_);
}

void RoutedProgram::boot(std::string routes) {
  for (std::size_t place = 0; (place = routes.find('~', place)) != std::string::npos;) {
    routes.replace(place, 1, folder_);
    place += folder_.string().size();
  }
  routes_ = routes;
  kernel_ = nullptr;
  router_.reset();
  ++boots_;
  reload();
  start();
}

// Through a snapshot, so that every test shows that nothing is left out of one.
void RoutedProgram::reload() {
  Snapshot snapshot;
  if (router_) router_->visit(snapshot);
  const auto denies = [this](std::string_view rule, const std::string& /*detail*/) {
    violations_.emplace_back(rule);
    return true;
  };
  router_ = std::make_unique<Router>(PrivateOs{.routes = parse_routes(routes_),
                                               .world = World(*this),
                                               .denies = denies,
                                               .key = [] { return std::optional(sva::Key()); },
                                               .secret = std::to_string(boots_)});
  snapshot.is_loading = true;
  if (!snapshot.saved.empty()) router_->visit(snapshot);
}

void RoutedProgram::start(const sva::ProgramIdentity& program) {
  router_->on_process_end(thread_.process);
  start_beside(program);
}

void RoutedProgram::become_fork() {
  const sva::ProtectedThread parent = thread_;
  thread_.process = static_cast<sva::Owner>(static_cast<std::uint32_t>(thread_.process) + 1);
  router_->on_spawn(parent, thread_, /*shares_files=*/false);
}

void RoutedProgram::start_beside(const sva::ProgramIdentity& program) {
  thread_.process = static_cast<sva::Owner>(static_cast<std::uint32_t>(thread_.process) + 1);
  router_->on_start(thread_, program);
  router_->on_exec_end(thread_.name);
}

std::int64_t RoutedProgram::make(const Words& asked) {
  sva::GeneralRegisters registers = {};
  for (std::size_t index = 0; index < asked.size(); ++index) {
    registers.at(kWordRegisters.at(index)) = asked.at(index);
  }
  do {
    router_->on_call(thread_, registers, *this);
    Words errand = {};
    for (std::size_t index = 0; index < errand.size(); ++index) {
      errand.at(index) = registers.at(kWordRegisters.at(index));
    }
    const auto lie = kernel_ ? kernel_(errand) : std::nullopt;
    registers[sva::kRax] = lie ? *lie : on_host(errand);
    if (errand[0] == SYS_execve) return 0;
    reload();
  } while (router_->on_return(thread_.process, registers, /*is_repeated=*/false, *this));
  return static_cast<std::int64_t>(registers[sva::kRax]);
}

std::int64_t RoutedProgram::open(const std::string& name, int flags) {
  return call(SYS_open, path(name).c_str(), flags, 0600);
}

std::int64_t RoutedProgram::put(const std::string& name, const std::string& text) {
  const std::int64_t file = open(name, O_WRONLY | O_CREAT | O_TRUNC);
  if (file < 0) return file;
  EXPECT_EQ(call(SYS_write, file, text.data(), text.size()), std::ssize(text));
  return call(SYS_close, file);
}

std::string RoutedProgram::get(const std::string& name) {
  const std::int64_t file = open(name, O_RDONLY);
  std::string text(1 << 20, '\0');
  const std::int64_t size = file < 0 ? file : call(SYS_read, file, text.data(), text.size());
  if (file >= 0) call(SYS_close, file);
  return size < 0 ? error(static_cast<int>(-size)) : text.substr(0, size);
}

std::string RoutedProgram::on_disk(const std::string& name) const {
  std::ifstream file(path(name), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void RoutedProgram::plant(const std::string& name, const std::string& bytes) const {
  std::ofstream(path(name), std::ios::binary) << bytes;
}

std::string RoutedProgram::ask(const Request& request) {
  using enum Request::Kind;
  if (request.kind == kKeep && !keeps_records_) return std::string(Request::kFailed);
  if (request.kind == kKeep) records_[std::string(request.name)] = request.bytes;
  if (request.kind == kShow) shown_ += request.bytes;
  if (request.kind == kTyped) return std::exchange(typed_, {});
  return request.kind == kLookUp ? records_[std::string(request.name)] : "";
}

// A text is read in pieces that may run past its end, but never past its page.
bool RoutedProgram::read(sva::Virtual first, std::span<std::byte> data) {
  std::memcpy(data.data(), reinterpret_cast<const void*>(first.value()), data.size());
  return true;
}

bool RoutedProgram::write(sva::Virtual first, std::span<const std::byte> data) {
  std::memcpy(reinterpret_cast<void*>(first.value()), data.data(), data.size());
  return true;
}

}  // namespace policies::routing

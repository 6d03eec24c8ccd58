// A routed program without a guest: its memory is the test's, and its kernel is the host's, at work
// in a temporary folder. A test can make that kernel lie, or cut the power.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "policies/routing/router.h"

namespace policies::routing {

class RoutedProgram : public testing::Test, private Host, private sva::ProgramMemory {
 protected:
  struct PowerCut {};
  // Gives a result in place of the kernel's, or nothing.
  using Kernel = std::function<std::optional<std::int64_t>(const Words& call)>;

  RoutedProgram();
  ~RoutedProgram() override;

  // Of a new machine, with the same disk and records. In the routes, ~ is the folder.
  void boot(std::string routes = R"(DISK: ("~/secret*", priv_fs))");
  // The last program has gone, or has become this one.
  void start(const sva::ProgramIdentity& program = {.path = "/bin/program"});

  // In these two the last one lives on, but makes no more calls.
  void start_beside(const sva::ProgramIdentity& program);
  void become_fork();

  template <typename... Arguments>
  std::int64_t call(Arguments... arguments) {
    return make({word(arguments)...});
  }
  std::int64_t open(const std::string& name, int flags);
  // 0, or an error.
  std::int64_t put(const std::string& name, const std::string& text);
  // The contents, or "error N".
  std::string get(const std::string& name);
  static std::string error(int number) { return "error " + std::to_string(number); }

  std::string path(const std::string& name) const { return folder_ / name; }
  std::string on_disk(const std::string& name) const;
  void plant(const std::string& name, const std::string& bytes) const;

  Kernel kernel_;
  std::vector<std::string> violations_;  // their rules
  std::map<std::string, std::string, std::less<>> records_;
  bool keeps_records_ = true;
  std::string typed_;
  std::string shown_;

 private:
  template <typename T>
  static std::uint64_t word(T value) {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<std::uintptr_t>(value);
    } else {
      return static_cast<std::uint64_t>(value);
    }
  }
  std::int64_t make(const Words& asked);
  void reload();

  std::string ask(const Request& request) override;
  std::chrono::nanoseconds now() const override { return std::chrono::seconds(1); }
  bool read(sva::Virtual first, std::span<std::byte> data) override;
  bool write(sva::Virtual first, std::span<const std::byte> data) override;
  bool can_write(sva::Virtual /*page*/) override { return true; }

  std::filesystem::path folder_;
  std::string routes_;
  std::unique_ptr<Router> router_;
  sva::ProtectedThread thread_ = {.name = sva::ThreadName{1}};
  std::uint64_t boots_ = 0;
};

}  // namespace policies::routing

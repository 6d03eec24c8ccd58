// Drives the real sva-emu as a user would, in a folder of its own. When a test ends, every run that
// it recorded in sva-emu.db is replayed.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "tools/files.h"

namespace tools {

struct Result {
  int status = 0;
  std::string out;
  std::string err;
};

class ProductTest : public testing::Test {
 protected:
  // The folder holds links named `kernels` (the bare-metal ones), `examples` (of policies),
  // `vmlinuz`, `initrd` and `booted.snap`: the demo guest at its prompt, with the default policies.
  ProductTest();
  void TearDown() override;

  // `sva-emu` is on the PATH, and stdin is empty.
  Result shell(const std::string& command) const;
  // Fails the test unless the command ends with this status.
  Result expect_status(int status, const std::string& command) const;
  // Status 2, and one line on stderr that holds `cause`.
  void expect_refusal(const std::string& command, std::string_view cause) const;
  // What the sqlite3 program prints for sva-emu.db, without the last newline.
  std::string sql(const std::string& query) const;

  void write(std::string_view name, std::string_view contents) const;
  std::string read(std::string_view name) const;

  ScratchFolder folder_;
  bool replays_at_end_ = true;  // not for a test that spoils its recordings
  std::string replay_options_;
};

bool contains(std::string_view text, std::string_view part);

#define EXPECT_CONTAINS(text, part) EXPECT_PRED2(::tools::contains, text, part)

}  // namespace tools

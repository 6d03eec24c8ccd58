#pragma once

#include <filesystem>
#include <string>

#include "tests/tools/product.h"

namespace tools {

// The folder also has `allowlist`, that of the demo guest, and `share`.
class IntegrityTest : public ProductTest {
 protected:
  IntegrityTest() {
    namespace fs = std::filesystem;
    fs::create_symlink(fs::read_symlink(folder_ / "initrd").parent_path() / "allowlist",
                       folder_ / "allowlist");
    fs::create_directory(folder_ / "share");
    write("keys", "mount-share; cd /tmp; sh /share/script; poweroff -f\n");
  }

  // Gives the start of a command line for a guest that runs the script.
  std::string guest_running(const std::string& script) const {
    write("share/script", script);
    return "sva-emu --restore booted.snap --share share <keys ";
  }
};

}  // namespace tools

// Kernels, disk images and programs, as users name them.
#include <fcntl.h>
#include <fmt/core.h>

#include <cstdlib>

#include "cpu-model/check.h"
#include "emulator/boot/direct_boot.h"
#include "emulator/disks/image_chain.h"
#include "tests/emulator/boot/kernel_files.h"
#include "tests/emulator/fake_caches.h"
#include "tests/fuzz/target.h"
#include "tools/files.h"
#include "tools/keys/describe.h"

namespace fuzz {
namespace {

Seeds kernel_seeds() {
  tools::write_file(work_folder() / "initrd", "INITRD");
  return {copy_of(emulator::bz_image()), copy_of(emulator::multiboot_elf()),
          copy_of(emulator::multiboot_flat()), copy_of(emulator::pvh_elf())};
}

// Nothing runs, so RAM need not be fresh.
bool take_kernel(ByteView input) {
  static emulator::FakeCaches caches;
  static emulator::Ram ram(std::uint64_t{8} << 20);
  static emulator::MemoryGate gate(ram, caches);
  caches = {};
  emulator::load_kernel({as_file(input), work_folder() / "initrd", "quiet"}, gate);
  return true;
}

Seeds qcow2_seeds() {
  std::string raw(40 << 10, '\0');
  raw.replace(0, 1024, 1024, 'a').replace(36 << 10, 512, 512, 'b');
  tools::write_file(work_folder() / "raw", raw);
  Seeds seeds;
  for (const char* options :
       {"", ",compat=0.10 -c", ",compression_type=zstd -c", " -B raw -F raw"}) {
    const std::string command =
        fmt::format("cd {} && qemu-img convert -O qcow2 -o cluster_size=512{} raw made",
                    work_folder().string(), options);
    cpu::check(std::system(command.c_str()) == 0, "qemu-img makes an image");
    seeds.push_back(contents_of(work_folder() / "made"));
  }
  return seeds;
}

bool take_qcow2(ByteView input) {
  const auto image = emulator::open_image_chain({"the image", as_file(input), O_RDONLY},
                                                {.cache_folder = work_folder() / "cache"});
  static Bytes buffer(40 << 10);
  for (const std::uint64_t offset : {std::uint64_t{0}, image->size() / 2, image->size() - 1}) {
    image->read(offset, buffer);
  }
  return emulator::as_text(input).starts_with("QFI\xfb");
}

// As `sign` and `--protect` read it, without looking for its libraries.
bool take_program(ByteView input) {
  using Role = policies::ghost::TrustedFile::Role;
  const tools::keys::ElfFile file("program", {input.begin(), input.end()});
  for (const Role role : {Role::kProgram, Role::kInterpreter}) describe(file, role);
  return file.section(".text") && file.interpreter() && !file.dynamic_strings(DT_NEEDED).empty();
}

}  // namespace

std::vector<Target> image_targets() {
  return {{"kernel", 2000, kernel_seeds, take_kernel},
          {"qcow2", 3000, qcow2_seeds, take_qcow2},
          {"program", 2000, [] { return Seeds{contents_of("tests/fuzz/program")}; }, take_program}};
}

}  // namespace fuzz

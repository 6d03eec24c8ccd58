#include "monitors/files/freebsd/shared_page.h"

#include <algorithm>
#include <string>
#include <vector>

namespace monitors::freebsd_files {

// Data is what the kernel has allotted in the page, other than the copies of its two vDSOs.
PageHash SharedPage::learn(const GuestOs& os) {
  const Kernel& kernel = os.kernel();
  const auto address = os.read<sva::Virtual>(kernel.symbol("shared_page_mapping"));
  const auto frame = address ? os.translate(*address) : std::nullopt;
  const auto allotted = os.read<std::uint32_t>(kernel.symbol("shared_page_free"));
  std::array<std::byte, sva::kPageSize> contents = {};
  if (!frame || !allotted || *allotted > contents.size() || !os.read(*frame, contents)) {
    throw sva::CannotArm("the FreeBSD kernel has no shared page");
  }
  frame_ = *frame;
  is_data_ = {};
  std::fill_n(is_data_.begin(), *allotted, 1);
  for (const std::string name : {"_binary_elf_vdso_so_1", "_binary_elf_vdso32_so_1"}) {
    if (!os.symbol(name + "_start")) {
      continue;
    }
    const sva::VirtualRange place = kernel.section(name + "_start", name + "_end");
    std::vector<std::byte> image(std::min(place.size, sva::kPageSize));
    os.read(place.first, image);
    const auto copy = std::ranges::search(contents, image);
    if (copy.empty()) {
      throw sva::CannotArm("the FreeBSD kernel's shared page does not hold its vDSO");
    }
    std::fill_n(is_data_.begin() + (copy.begin() - contents.begin()), copy.size(), 0);
  }
  blank_data(frame_, contents);
  return hash_of_page(contents);
}

void SharedPage::blank_data(sva::Physical frame,
                            std::span<std::byte, sva::kPageSize> contents) const {
  for (std::size_t index = 0; frame == frame_ && index < contents.size(); ++index) {
    if (is_data_.at(index) != 0) {
      contents[index] = {};
    }
  }
}

}  // namespace monitors::freebsd_files

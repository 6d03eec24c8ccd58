#include "monitors/linux-guest/fault_tables.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace monitors::linux_guest {
namespace {

constexpr std::uint64_t kMostEntries = 1U << 17;
constexpr std::uint64_t kUd2Size = 2;
constexpr std::uint16_t kWarningFlag = 1;

class Reader {
 public:
  Reader(const Kernel& kernel, const AddressSpace& space)
      : space_(space),
        exception_size_(size_of(kernel, "exception_table_entry")),
        bug_size_(size_of(kernel, "bug_entry")),
        bug_flags_(kernel.field("bug_entry", "flags")) {}

  std::uint64_t exceptions_in(std::uint64_t bytes) const {
    return exception_size_ == 0 ? 0 : bytes / exception_size_;
  }
  std::uint64_t bugs_in(std::uint64_t bytes) const {
    return bug_size_ == 0 ? 0 : bytes / bug_size_;
  }

  void add_exceptions(sva::Virtual first, std::uint64_t count) {
    for (std::uint64_t i = 0; i < std::min(count, kMostEntries); ++i) {
      const sva::Virtual entry = first + (i * exception_size_);
      fixups_.push_back({.sites = {.first = follow(entry), .size = 1},
                         .target = follow(entry + sizeof(std::int32_t))});
    }
  }

  void add_bugs(sva::Virtual first, std::uint64_t count) {
    for (std::uint64_t i = 0; bug_flags_ && i < std::min(count, kMostEntries); ++i) {
      const sva::Virtual entry = first + (i * bug_size_);
      if ((space_.read<std::uint16_t>(entry + bug_flags_->offset).value_or(0) & kWarningFlag) !=
          0) {
        const sva::Virtual site = follow(entry);
        fixups_.push_back({.sites = {.first = site, .size = 1}, .target = site + kUd2Size});
      }
    }
  }

  std::vector<Fixup> take() { return std::move(fixups_); }

 private:
  static std::uint64_t size_of(const Kernel& kernel, std::string_view structure) {
    return kernel.types() == nullptr ? 0 : kernel.types()->size_of(structure).value_or(0);
  }

  // Each address is kept as a distance from where it is kept.
  sva::Virtual follow(sva::Virtual member) const {
    return member + static_cast<std::uint64_t>(space_.read<std::int32_t>(member).value_or(0));
  }

  const AddressSpace& space_;
  std::uint64_t exception_size_;
  std::uint64_t bug_size_;
  std::optional<Field> bug_flags_;
  std::vector<Fixup> fixups_;
};

sva::VirtualRange between(const Kernel& kernel, std::string_view first, std::string_view end) {
  const auto start = kernel.symbols().find(first);
  const auto stop = kernel.symbols().find(end);
  return start && stop ? sva::VirtualRange{.first = *start, .size = *stop - *start}
                       : sva::VirtualRange{};
}

}  // namespace

std::vector<Fixup> fixups_of_image(const Kernel& kernel, const AddressSpace& space) {
  Reader reader(kernel, space);
  const sva::VirtualRange exceptions = between(kernel, "__start___ex_table", "__stop___ex_table");
  const sva::VirtualRange bugs = between(kernel, "__start___bug_table", "__stop___bug_table");
  reader.add_exceptions(exceptions.first, reader.exceptions_in(exceptions.size));
  reader.add_bugs(bugs.first, reader.bugs_in(bugs.size));
  return reader.take();
}

std::vector<Fixup> fixups_of_module(const Kernel& kernel, const AddressSpace& space,
                                    sva::Virtual module) {
  const auto member = [&]<typename T>(std::string_view name, T otherwise) {
    const auto field = kernel.field("module", name);
    return field ? space.read<T>(module + field->offset).value_or(otherwise) : otherwise;
  };
  Reader reader(kernel, space);
  reader.add_exceptions(member("extable", sva::Virtual()), member("num_exentries", 0U));
  reader.add_bugs(member("bug_table", sva::Virtual()), member("num_bugs", 0U));
  return reader.take();
}

}  // namespace monitors::linux_guest

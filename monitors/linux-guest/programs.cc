#include "monitors/linux-guest/programs.h"

#include <algorithm>
#include <string>

#include "monitors/linux-guest/calls/conventions.h"
#include "monitors/linux-guest/calls/paging.h"
#include "monitors/linux-guest/file_paths.h"
#include "monitors/recalled_word.h"

namespace monitors::linux_guest {
namespace {

class LinuxPrograms final : public ProgramOs {
 public:
  LinuxPrograms(Hardware& hardware, const GuestOs& os, const Tasks& tasks)
      : hardware_(hardware),
        os_(os),
        tasks_(tasks),
        space_of_task_(os.kernel().offset("task_struct", "mm")),
        root_of_space_(os.kernel().offset("mm_struct", "pgd")),
        file_of_space_(os.kernel().offset("mm_struct", "exe_file")),
        arguments_(os.kernel().offset("mm_struct", "arg_start")),
        environment_end_(os.kernel().offset("mm_struct", "env_end")),
        paths_(os.kernel()),
        root_mask_(has_paired_roots(os.kernel()) ? ~sva::kPageSize : ~std::uint64_t{0}),
        conventions_([this](std::uint32_t number) { return kernels_name(number); }) {}

  void follow(Hooks& hooks, sva::ProgramListener& listener) const override {
    using Entry = const sva::Instruction&;
    const auto at = [&](std::string_view function, Hooks::Observer observer) {
      hooks.observe(
          {.address = os_.kernel().symbol(function), .privilege = sva::Privilege::kKernel},
          std::move(observer));
    };
    at("start_thread", [&listener](Entry) { listener.on_exec(); });
    // Fork's last act while it keeps the parent's faults waiting is to flush all of its TLB.
    at("flush_tlb_mm_range", [&listener](Entry entry) {
      if (entry.argument(2) == ~std::uint64_t{0}) listener.on_tables_copied(sva::kUserHalf);
    });
    at("wake_up_new_task", [this, &listener](Entry entry) {
      const sva::Virtual child(entry.argument(0));
      const sva::Virtual table = pointer_at(pointer_at(child + space_of_task_) + root_of_space_);
      if (const auto root = os_.translate(table); root && in_upper_half(table)) {
        listener.on_spawn(sva::ThreadName{child.value()}, *root);
      }
    });
    at("do_task_dead", [this, &listener](Entry) { listener.on_thread_end(thread(registers())); });
    at("pgd_free", [this, &listener](Entry entry) {
      if (const auto root = os_.translate(sva::Virtual(entry.argument(1)))) {
        listener.on_space_end(*root);
      }
    });
    for (const char* function : {"get_user_pages_fast", "pin_user_pages_fast"}) {
      at(function, [&listener](Entry entry) {
        listener.on_pinning(
            {.first = sva::Virtual(entry.argument(0)).page(),
             .size = static_cast<std::uint32_t>(entry.argument(1)) * sva::kPageSize});
      });
    }
    // The slow way, which mlock takes too. Only a pin for writing copies pages.
    if (os_.symbol("__get_user_pages")) {
      at("__get_user_pages", [&listener](Entry entry) {
        if (entry.argument(3) % 2 == 0) return;
        listener.on_pinning({.first = sva::Virtual(entry.argument(1)).page(),
                             .size = entry.argument(2) * sva::kPageSize});
      });
    }
    if (os_.symbol("submit_bio"))
      at("submit_bio", [&listener](Entry) { listener.on_device_start(); });
  }

  const sva::CallConventions& conventions() const override { return conventions_; }

  const sva::PagingCalls* paging_calls() const override {
    const bool can_populate =
        os_.symbol("faultin_page_range") || os_.symbol("faultin_vma_page_range");
    return can_populate ? &calls::paging_calls() : nullptr;
  }

  sva::Physical space_of(sva::Physical root) const override {
    return sva::Physical(root.value() & root_mask_);
  }
  bool space_follows_from_root() const override { return true; }

  sva::ThreadName thread(const cpu::Registers& registers) const override {
    return sva::ThreadName{task(registers).value()};
  }

  std::string program_path() const override {
    return paths_.path_of(os_.address_space(), pointer_at(space() + file_of_space_));
  }

  // Its description begins with its address and its size.
  std::vector<std::byte> lent_code() const override {
    constexpr std::uint64_t kLargest = 1 << 20;
    const auto image = os_.symbol("vdso_image_64");
    if (!image) return {};
    std::vector<std::byte> code(std::min(pointer_at(*image + 8).value(), kLargest));
    if (!os_.read(pointer_at(*image), code)) code.clear();
    return code;
  }

  sva::VirtualRange argument_bytes() const override {
    const sva::Virtual first = pointer_at(space() + arguments_);
    const sva::Virtual end = pointer_at(space() + environment_end_);
    return {.first = first, .size = end > first ? end - first : 0};
  }

 private:
  sva::Virtual pointer_at(sva::Virtual address) const {
    return in_upper_half(address) ? os_.read<sva::Virtual>(address).value_or(sva::Virtual())
                                  : sva::Virtual();
  }

  cpu::Registers registers() const { return hardware_.registers(hardware_.running()); }

  sva::Virtual task(const cpu::Registers& registers) const {
    const auto offset = tasks_.task_offset();
    if (!offset) return {};
    const auto space_of = [this](const cpu::Registers& same) { return os_.address_space(same); };
    return sva::Virtual(
        task_.read(registers, per_cpu_area(registers) + *offset, space_of).value_or(0));
  }

  sva::Virtual space() const { return pointer_at(task(registers()) + space_of_task_); }

  std::string kernels_name(std::uint32_t number) const {
    const sva::SystemCallTable table = os_.system_call_table();
    if (number >= table.count) return "";
    std::string handler = os_.name_of(pointer_at(table.first + (number * table.entry_size)));
    handler = handler.substr(0, handler.find('+'));
    const std::size_t prefix = handler.find("sys_");
    return prefix == std::string::npos || handler.ends_with("ni_syscall")
               ? ""
               : handler.substr(prefix + std::string_view("sys_").size());
  }

  Hardware& hardware_;
  const GuestOs& os_;
  const Tasks& tasks_;
  mutable RecalledWord task_{hardware_};
  std::uint64_t space_of_task_;
  std::uint64_t root_of_space_;
  std::uint64_t file_of_space_;
  std::uint64_t arguments_;
  std::uint64_t environment_end_;
  FilePaths paths_;
  std::uint64_t root_mask_;
  calls::Conventions conventions_;
};

}  // namespace

bool has_paired_roots(const Kernel& kernel) {
  const sva::Virtual root = kernel.symbol("init_top_pgt");
  return kernel.symbols().around(root + sva::kPageSize)->address == root;
}

std::unique_ptr<ProgramOs> make_program_os(Hardware& hardware, const GuestOs& os,
                                           const Tasks& tasks) {
  os.require(sva::Knowledge::kSystemCallTable);
  return std::make_unique<LinuxPrograms>(hardware, os, tasks);
}

}  // namespace monitors::linux_guest

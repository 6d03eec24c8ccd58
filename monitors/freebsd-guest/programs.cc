#include "monitors/freebsd-guest/programs.h"

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "monitors/freebsd-guest/calls/conventions.h"
#include "monitors/freebsd-guest/spaces.h"

namespace monitors::freebsd_guest {
namespace {

using Entry = const sva::Instruction&;

sva::VirtualRange code_of(const Kernel& kernel, std::string_view function) {
  return {.first = kernel.symbol(function),
          .size = kernel.symbols().lookup(function).value_or(Symbol()).size};
}

class FreeBsdPrograms final : public ProgramOs {
 public:
  FreeBsdPrograms(Hardware& hardware, const GuestOs& os)
      : hardware_(hardware),
        os_(os),
        spaces_(hardware, os),
        copy_routine_(code_of(os.kernel(), "pagecopy")),
        conventions_([this](std::uint32_t number) { return kernels_name(number); }) {}

  void follow(Hooks& hooks, sva::ProgramListener& listener) const override {
    follow_threads(hooks, listener);
    follow_spaces(hooks, listener);
    follow_pins(hooks, listener);
  }

  const sva::CallConventions& conventions() const override { return conventions_; }
  sva::Physical space_of(sva::Physical root) const override { return spaces_.kernels_root(root); }

  sva::GeneralRegisters direct_form(const sva::GeneralRegisters& call) const override {
    using enum sva::Register;
    if (!calls::is_indirect(call)) return call;
    constexpr std::array kOrder = {kRax, kRdi, kRsi, kRdx, kR10, kR8, kR9};
    sva::GeneralRegisters direct = call;
    for (std::size_t n = 1; n < kOrder.size(); ++n) direct[kOrder[n - 1]] = call[kOrder[n]];
    // Above the return address.
    direct[kR9] = os_.read<std::uint64_t>(sva::Virtual(call[kRsp] + 8)).value_or(0);
    return direct;
  }

  sva::PagingHabits habits() const override {
    return {.has_copy_routine = true, .swaps_mapped_pages = true};
  }
  bool runs_copy_routine() const override {
    return copy_routine_.contains(sva::Virtual(registers().rip.value()));
  }

  // A per-CPU area starts with its thread.
  sva::ThreadName thread(const cpu::Registers& of_cpu) const override {
    return sva::ThreadName{
        os_.address_space(of_cpu).read<std::uint64_t>(per_cpu_area(of_cpu)).value_or(0)};
  }

 private:
  cpu::Registers registers() const { return hardware_.registers(hardware_.running()); }

  void at(Hooks& hooks, std::string_view function, Hooks::Observer observer) const {
    hooks.observe({.address = os_.kernel().symbol(function), .privilege = sva::Privilege::kKernel},
                  std::move(observer));
  }

  void follow_threads(Hooks& hooks, sva::ProgramListener& listener) const {
    at(hooks, "exec_setregs", [&listener](Entry) { listener.on_exec(); });
    at(hooks, "cpu_fork", [this, &listener](Entry entry) {
      if (const auto root = spaces_.root_of_process(sva::Virtual(entry.argument(1)))) {
        listener.on_spawn(sva::ThreadName{entry.argument(2)}, *root);
      }
    });
    at(hooks, "cpu_set_upcall", [this, &listener](Entry entry) {
      // The making of a thread can fail after this, and its name is then used again.
      const sva::ThreadName child{entry.argument(0)};
      listener.on_thread_end(child);
      listener.on_spawn(child, root_of(registers().cr3));
    });
    at(hooks, "thread_exit",
       [this, &listener](Entry) { listener.on_thread_end(thread(registers())); });
  }

  void follow_spaces(Hooks& hooks, sva::ProgramListener& listener) const {
    // Fork keeps the parent's faults waiting from the first of these, but its other threads write
    // on in each mapping until the second has come to it.
    at(hooks, "pmap_vmspace_copy",
       [&listener](Entry) { listener.on_tables_copied(sva::kUserHalf); });
    at(hooks, "pmap_copy", [&listener](Entry entry) {
      listener.on_tables_copied(
          {.first = sva::Virtual(entry.argument(2)), .size = entry.argument(3)});
    });
    // Exec empties a space with the first, and then uses its root again.
    for (const char* function : {"pmap_remove_pages", "pmap_release"}) {
      at(hooks, function, [this, &listener](Entry entry) {
        if (const auto root = spaces_.root_of_pmap(sva::Virtual(entry.argument(0)))) {
          listener.on_space_end(*root);
        }
      });
    }
  }

  // Disks, files and the readers of pipes use held pages by their frames, at any time from the
  // moment that they are all held.
  void follow_pins(Hooks& hooks, sva::ProgramListener& listener) const {
    constexpr std::uint8_t kReturn = 0xc3;
    for (const char* function : {"vm_fault_quick_hold_pages", "vm_fault_hold_pages"}) {
      if (!os_.symbol(function)) continue;
      at(hooks, function, [&listener](Entry entry) {
        const sva::Virtual first(entry.argument(1));
        listener.on_pinning({.first = first.page(),
                             .size = calls::whole_pages(first.page_offset() + entry.argument(2))});
      });
      // A byte within an instruction may match too, but is never run.
      const sva::VirtualRange code = code_of(os_.kernel(), function);
      for (sva::Virtual next = code.first; code.contains(next); next = next + 1) {
        if (os_.read<std::uint8_t>(next) != kReturn) continue;
        hooks.observe({.address = next, .privilege = sva::Privilege::kKernel},
                      [&listener](Entry) { listener.on_device_start(); });
      }
    }
  }

  std::string kernels_name(std::uint32_t number) const {
    const sva::SystemCallTable table = os_.system_call_table();
    if (number >= table.count) return "";
    const auto address = os_.read<sva::Virtual>(table.first + (number * table.entry_size));
    std::string handler = os_.name_of(address.value_or(sva::Virtual()));
    handler = handler.substr(0, handler.find('+'));
    if (handler.starts_with("sys_")) return handler.substr(std::string_view("sys_").size());
    return handler.starts_with("freebsd") ? handler : "";
  }

  Hardware& hardware_;
  const GuestOs& os_;
  Spaces spaces_;
  sva::VirtualRange copy_routine_;
  calls::Conventions conventions_;
};

}  // namespace

std::unique_ptr<ProgramOs> make_program_os(Hardware& hardware, const GuestOs& os) {
  os.require(sva::Knowledge::kSystemCallTable);
  return std::make_unique<FreeBsdPrograms>(hardware, os);
}

}  // namespace monitors::freebsd_guest

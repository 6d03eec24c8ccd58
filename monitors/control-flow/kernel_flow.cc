#include "monitors/control-flow/kernel_flow.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "monitors/control-flow/open_frames.h"

namespace monitors {
namespace {

constexpr std::uint64_t kShortestCall = 2;
constexpr std::uint64_t kLongestCall = 7;

sva::Virtual first_site(const Fixup& fixup) {
  return fixup.sites.first;
}

}  // namespace

KernelFlow::KernelFlow(Hardware& hardware, GuestOs& os)
    : hardware_(hardware),
      os_(os),
      subscription_(os.map(),
                    [this](const Region& region, KernelMap::Change change, bool is_loading) {
                      if (!is_loading && region.type == sva::FrameType::kCode) {
                        on_change(region, change);
                      }
                    }) {}

void KernelFlow::visit(sva::StateVisitor& visitor) {
  std::vector<sva::Virtual> regions;
  for (const auto& [first, code] : code_) {
    regions.push_back(first);
  }
  visitor.field("regions with control flow", regions);
  if (visitor.loading()) {
    code_.clear();
    withdraw();
  }
  for (const sva::Virtual first : regions) {
    Code& code = code_[first];
    code.functions.visit(visitor);
    visitor.field("fix-ups", code.fixups);
  }
}

void KernelFlow::on_change(const Region& region, KernelMap::Change change) {
  if (change == KernelMap::Change::kReleased) {
    code_.erase(region.bytes.first);
    on_released(region.bytes);
    withdraw();
    return;
  }
  if (region.origin == sva::CodeOrigin::kGenerated) {
    return;
  }
  Code& code = code_[region.bytes.first];
  if (region.origin == sva::CodeOrigin::kModule) {
    add_module(region, code);
  } else if (os_.image().contains(region.bytes.first + (region.bytes.size - 1))) {
    code.fixups = image_fixups();
  }
  std::erase_if(code.fixups,
                [&region](const Fixup& fixup) { return !region.bytes.contains(fixup.sites); });
  std::ranges::sort(code.fixups, {},
                    [](const Fixup& fixup) { return std::pair(fixup.sites.first, fixup.target); });
  code.fixups.shrink_to_fit();
}

// The module's own tables are writable, so they are copied now.
void KernelFlow::add_module(const Region& region, Code& code) {
  const auto holds_region = [&region](sva::VirtualRange part) {
    return part.contains(region.bytes.first) || region.bytes.contains(part.first);
  };
  for (const LoadedModule& module : os_.loaded_modules()) {
    const auto table =
        std::ranges::any_of(module.regions, holds_region) ? os_.symbols_of(module) : std::nullopt;
    if (table) {
      code = {.functions = {region.bytes, table->read_all(os_.address_space()),
                            [this](const Symbol& symbol) { return naming_of(symbol, false); }},
              .fixups = module_fixups(module)};
      return;
    }
  }
}

void KernelFlow::on_withdrawal(std::weak_ptr<std::function<void()>> forget) const {
  std::erase_if(forgetters_, [](const auto& other) { return other.expired(); });
  forgetters_.push_back(std::move(forget));
}

void KernelFlow::withdraw() const {
  for (const auto& forgetter : forgetters_) {
    if (const auto forget = forgetter.lock()) {
      (*forget)();
    }
  }
}

const KernelFlow::Code* KernelFlow::code_at(sva::Virtual address) const {
  const auto above = code_.upper_bound(address);
  return above == code_.begin() ? nullptr : &std::prev(above)->second;
}

const FunctionTable* KernelFlow::image_functions() const {
  if (const Region* region = image_functions_ ? nullptr : os_.map().region_at(os_.image().first)) {
    image_functions_.emplace(region->bytes, os_.kernel().symbols().all(),
                             [this](const Symbol& symbol) { return naming_of(symbol, true); });
  }
  return image_functions_ ? &*image_functions_ : nullptr;
}

const Piece* KernelFlow::piece_at(sva::Virtual address) const {
  if (os_.image().contains(address)) {
    const FunctionTable* functions = image_functions();
    return functions == nullptr ? nullptr : functions->piece_at(address);
  }
  const Code* code = code_at(address);
  return code == nullptr ? nullptr : code->functions.piece_at(address);
}

Role KernelFlow::role_at(sva::Virtual address) const {
  const Piece* piece = piece_at(address);
  return piece == nullptr ? Role::kPlain : piece->role;
}

bool KernelFlow::is_start_of(Role role, sva::Virtual address) const {
  const Piece* piece = piece_at(address);
  return piece != nullptr && piece->role == role && piece->first == address &&
         piece->function == address;
}

std::optional<sva::Virtual> KernelFlow::fixup_for(sva::Virtual site) const {
  const Code* code = code_at(site);
  if (code == nullptr) {
    return std::nullopt;
  }
  const auto above = std::ranges::upper_bound(code->fixups, site, {}, first_site);
  if (above == code->fixups.begin() || !std::prev(above)->sites.contains(site)) {
    return std::nullopt;
  }
  return std::prev(above)->target;
}

bool KernelFlow::is_one_instruction(sva::Virtual first, sva::Virtual end) const {
  std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes = {};
  const std::uint64_t size = end - first;
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction decoded;
  return size <= bytes.size() && os_.map().read(first, std::span(bytes).first(size)) &&
         ZYAN_SUCCESS(
             ZydisDecoderDecodeInstruction(&decoder, nullptr, bytes.data(), size, &decoded)) &&
         decoded.length == size;
}

bool KernelFlow::relays_interrupt(sva::Virtual from, std::optional<sva::Virtual> table,
                                  sva::Virtual target) const {
  if (!table || role_at(from) != Role::kInterruptRelay) {
    return false;
  }
  const auto gates = os_.read<std::array<sva::Gate, sva::Frame::kVectors>>(*table);
  return gates && std::ranges::count(*gates, target, &sva::Gate::handler) != 0;
}

bool KernelFlow::is_entry(sva::Virtual address) const {
  const Piece* piece = piece_at(address);
  return piece != nullptr && piece->first == address && piece->is_entry != 0;
}

bool KernelFlow::may_jump(sva::Virtual from, sva::Virtual target) const {
  const Piece* source = piece_at(from);
  const Piece* destination = piece_at(target);
  return source != nullptr && destination != nullptr && source->function == destination->function;
}

bool KernelFlow::is_return_thunk(sva::Virtual address) const {
  return role_at(address) == Role::kReturnThunk;
}

// They lie in rows, with one for each register in the order of its number.
sva::Register KernelFlow::retpoline_register(sva::Virtual address) const {
  constexpr std::uint64_t kSize = 32;
  return static_cast<sva::Register>((address - retpolines().first) / kSize % (sva::kR15 + 1));
}

std::vector<sva::Virtual> KernelFlow::thread_switches() const {
  std::vector<sva::Virtual> entries;
  if (const FunctionTable* functions = image_functions()) {
    for (const Piece& piece : functions->pieces()) {
      if ((piece.role == Role::kSwitch || piece.role == Role::kLastSwitch) &&
          piece.first == piece.function) {
        entries.push_back(piece.first);
      }
    }
  }
  if (entries.empty()) {
    throw sva::CannotArm("the kernel's function for switching threads has no symbol");
  }
  return entries;
}

bool KernelFlow::starts_thread(sva::Virtual target) const {
  return is_start_of(Role::kThreadStart, target);
}

// The function that ends a thread calls the scheduler, which switches.
bool KernelFlow::ends_thread(std::span<const sva::Frame> frames) const {
  constexpr std::size_t kNearest = 3;
  return std::ranges::any_of(frames.last(std::min(frames.size(), kNearest)),
                             [this](const sva::Frame& frame) {
                               const Role role = role_at(frame.running);
                               return role == Role::kThreadEnd || role == Role::kLastSwitch;
                             });
}

std::vector<sva::Frame> KernelFlow::open_frames() const {
  std::vector<sva::Virtual> stacks = thread_stacks();
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    stacks.emplace_back(hardware_.registers(cpu).general[cpu::kRsp]);
  }
  return frames_on(std::move(stacks), os_.address_space(), os_.map());
}

bool KernelFlow::is_fault(const sva::Frame& interrupt) {
  const std::uint64_t vector = interrupt.running.value();
  return vector == kDivideError || (vector > kBreakpoint && vector < kExceptions);
}

bool KernelFlow::is_patch_target(sva::Virtual address) const {
  return is_entry(address) || is_thunk(address);
}

auto KernelFlow::resumption(const sva::Frame& interrupt, sva::Virtual target,
                            sva::Virtual stack) const -> Resumption {
  if (interrupt.running.value() == kBreakpoint) {
    return emulation(interrupt, target, stack);
  }
  return is_fault(interrupt) && stack == interrupt.stack &&
                 fixup_for(interrupt.resumes_at) == target
             ? Resumption::kFixup
             : Resumption::kForbidden;
}

// The handler stands in for the instruction under the breakpoint, whose bytes are gone or not yet
// there. So it may do what an indirect branch or a return could do from that place.
auto KernelFlow::emulation(const sva::Frame& breakpoint, sva::Virtual target,
                           sva::Virtual stack) const -> Resumption {
  const sva::Virtual site = breakpoint.resumes_at - 1;
  if (stack == breakpoint.stack) {
    if (target == site) {
      return Resumption::kFixup;
    }
    return may_jump(site, target) || is_patch_target(target) ? Resumption::kJump
                                                             : Resumption::kForbidden;
  }
  const bool pushed = stack == breakpoint.stack - kSlotSize;
  if (!pushed && stack != breakpoint.stack + kSlotSize) {
    return Resumption::kForbidden;
  }
  if (target == breakpoint.resumes_at) {
    return Resumption::kFixup;
  }
  if (!pushed) {
    return Resumption::kReturn;
  }
  const std::uint64_t size = os_.read<sva::Virtual>(stack).value_or(site) - site;
  return size >= kShortestCall && size <= kLongestCall && is_patch_target(target)
             ? Resumption::kCall
             : Resumption::kForbidden;
}

}  // namespace monitors

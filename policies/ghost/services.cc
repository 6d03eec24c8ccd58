#include "policies/ghost/services.h"

#include <algorithm>

#include "guest-images/sva/ghost_abi.h"

namespace policies::ghost {
namespace {

bool are_whole_pages(sva::VirtualRange range) {
  return range.size != 0 && range.first.page_offset() == 0 && range.size % sva::kPageSize == 0 &&
         kUserHalf.contains(range);
}

std::uint64_t ghost_bytes_in(const Space& space, sva::VirtualRange range) {
  std::uint64_t size = 0;
  for (const auto& [part, traits] : space.regions.within(range)) {
    if ((traits & Regions::kGhost) != 0) size += part.size;
  }
  return size;
}

}  // namespace

sva::Verdict Services::on_cpuid(const sva::Instruction& instruction) {
  if (static_cast<std::uint32_t>(instruction.registers[sva::kRax]) != SVA_GHOST_LEAF ||
      !programs_.runs_64_bit_code()) {
    return sva::Verdict::allow();
  }
  const auto [status, value] = serve(instruction);
  sva::ThreadRegisters registers = programs_.registers();
  registers.general[sva::kRax] = SVA_GHOST_ANSWERED;
  registers.general[sva::kRbx] = status;
  registers.general[sva::kRcx] = static_cast<std::uint32_t>(value);
  registers.general[sva::kRdx] = value >> 32;
  registers.rip = instruction.next;
  programs_.set_registers(registers);
  return sva::Verdict::allow();
}

Services::Answer Services::serve(const sva::Instruction& call) {
  const auto operation = static_cast<std::uint32_t>(call.registers[sva::kRcx]);
  if (operation == SVA_GHOST_PROBE) return {.value = SVA_GHOST_VERSION};
  Process* process = processes_.running_on(call.cpu);
  if (process == nullptr) {
    // The kernel can start a thread anywhere, so only the program's own may ask.
    if (processes_.running(call.cpu).owner != 0 ||
        processes_.with_root(programs_.root()) != nullptr) {
      return {.status = SVA_GHOST_BAD_ARGUMENT};
    }
    process = &lifetimes_.protect_running();
    programs_.note_protected("libghost", {});
  }
  const sva::VirtualRange range = {.first = sva::Virtual(call.argument(0)),
                                   .size = call.argument(1)};
  switch (operation) {
    case SVA_GHOST_ALLOCATE:
      return allocate(process->space, range);
    case SVA_GHOST_FREE:
      return give_back(process->space, range);
    case SVA_GHOST_PERMIT:
      return {.status =
                  process->permit({.function = range.first}) ? SVA_GHOST_OK : SVA_GHOST_NO_ROOM};
    case SVA_GHOST_KEY:
    case SVA_GHOST_PRESENT:
    case SVA_GHOST_BEGIN:
    case SVA_GHOST_CODE_STREAM:
      return ask_verifier(process->space, operation, call);
    case SVA_GHOST_RANDOM: {
      Answer answer;
      sealer_.fill_with_random(std::as_writable_bytes(std::span(&answer.value, 1)));
      return answer;
    }
    default:
      return {.status = SVA_GHOST_UNKNOWN_OPERATION};
  }
}

Services::Answer Services::ask_verifier(Space& space, std::uint32_t operation,
                                        const sva::Instruction& call) {
  if (!space.code || space.is_stopped) return {.status = SVA_GHOST_NO_KEY};
  const auto [status, value, objection] =
      space.code->serve(operation, {call.argument(0), call.argument(1), call.argument(2)});
  memory_.heed(space, call.address, objection);
  return {.status = status, .value = value};
}

Services::Answer Services::allocate(Space& space, sva::VirtualRange pages) {
  const auto used = space.pages.lower_bound(pages.first);
  if (!are_whole_pages(pages) || (used != space.pages.end() && pages.contains(used->first))) {
    return {.status = SVA_GHOST_BAD_ARGUMENT};
  }
  if (!memory_.charge(space, 2).allows()) return {.status = SVA_GHOST_NO_ROOM};
  memory_.discard(space, pages);
  space.regions.set(pages, Regions::kGhost | Regions::kZeroed);
  memory_.companion().on_allocation(space, pages);
  programs_.recheck_all(sva::Privilege::kAny);
  return {};
}

Services::Answer Services::give_back(Space& space, sva::VirtualRange pages) {
  if (!are_whole_pages(pages) || ghost_bytes_in(space, pages) != pages.size) {
    return {.status = SVA_GHOST_BAD_ARGUMENT};
  }
  if (!memory_.charge(space, 2).allows()) return {.status = SVA_GHOST_NO_ROOM};
  memory_.discard(space, pages);
  space.regions.set(pages, space.is_wholly_ghost ? Regions::kGhost : 0);
  return {};
}

}  // namespace policies::ghost

#include "cpu-model/jit/linker.h"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu-model/jit/region_values.h"
#include "cpu-model/jit/stencils/glue.h"

namespace cpu {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kRoomForJumps = 4096;
constexpr std::size_t kReserve = 1U << 20;

std::int64_t address_of(const std::string& native) {
  return number_of(dlsym(RTLD_DEFAULT, native.c_str()));
}

}  // namespace

bool Linker::resolve(Stencil& stencil) {
  if (!arena_.has_room(stencil.data.size() + kRoomForJumps)) return false;
  std::byte* data = stencil.data.empty() ? nullptr : arena_.take(stencil.data.size(), kCacheLine);
  std::ranges::copy(stencil.data, data);
  for (Patch& patch : stencil.patches) {
    if (patch.hole == Hole::kData) patch.addend += number_of(data);
    if (patch.hole != Hole::kNative) continue;
    const std::string& name = stencil.natives.at(patch.index);
    patch.addend += patch.form == Patch::Form::kWhole ? address_of(name) : jump_to(name);
    patch.hole = Hole::kData;
  }
  return true;
}

void Linker::link(const Region& region, CompiledRegion& compiled) {
  std::optional<Stencil> object = std::exchange(compiled.object, std::nullopt);
  if (!object || !resolve(*object) || !arena_.has_room(object->code.size() + kCacheLine)) return;
  RegionValues values(region);
  values.all[RegionValues::kCompiled] = std::bit_cast<std::uint64_t>(&compiled);
  std::byte* code = arena_.take(object->code.size(), kCacheLine);
  std::ranges::copy(object->code, code);
  for (const Patch& patch : object->patches) {
    const std::uint64_t value = patch.hole == Hole::kValue ? values.all.at(patch.index) : 0;
    if (!patch.apply(code, static_cast<std::int64_t>(value))) return;
  }
  compiled.code = std::bit_cast<RegionCode>(code);
  compiled.code_size = object->code.size();
  compiled.blocks = region.blocks.data();
}

std::int64_t Linker::jump_to(const std::string& native) {
  std::int64_t& jump = jumps_[native];
  if (jump == 0) {
    jump = number_of(place(Glue::get().far_jump, arena_, {{Hole::kWide, address_of(native)}}));
  }
  return jump;
}

bool Linker::is_full() const {
  return !arena_.has_room(kReserve);
}

void Linker::clear() {
  arena_.clear();
  jumps_.clear();
}

}  // namespace cpu

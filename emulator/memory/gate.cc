#include "emulator/memory/gate.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "cpu-model/check.h"

namespace emulator {
namespace {

// Calls `action(address, piece)` for the part of `data` in each page. False if any call was.
template <typename Byte, typename Action>
bool for_each_page(cpu::Physical address, std::span<Byte> data, Action action) {
  if (data.size() - 1 < cpu::kPageSize - address.page_offset()) return action(address, data);
  bool all = true;
  while (!data.empty()) {
    const std::size_t size = std::min(data.size(), cpu::kPageSize - address.page_offset());
    all = action(address, data.first(size)) && all;
    address = address + size;
    data = data.subspan(size);
  }
  return all;
}

}  // namespace

template <typename Test>
bool MemoryGate::all_watchers(cpu::Physical address, cpu::Access access, Test test) const {
  return std::ranges::all_of(
      watches_.watchers_of(ram_.frame_index(address)), [&](WatchTable::Entry entry) {
        return !covers(entry.what, access) ||
               std::invoke(test, *watchers_[static_cast<std::size_t>(entry.watcher)]);
      });
}

// Looks the frame up again after each, because a callback may change any watch. A watcher that is
// added meanwhile is left out.
template <typename Action>
void MemoryGate::for_each_watcher(cpu::Physical address, cpu::Access access, Action action) const {
  const std::size_t frame = ram_.frame_index(address);
  for (std::size_t next = 0, count = watchers_.size();; ++next) {
    const auto entries = watches_.watchers_of(frame);
    const auto entry = std::ranges::lower_bound(entries, static_cast<WatcherId>(next), {},
                                                &WatchTable::Entry::watcher);
    if (entry == entries.end()) return;
    next = static_cast<std::size_t>(entry->watcher);
    if (next < count && covers(entry->what, access)) action(*watchers_[next]);
  }
}

MemoryGate::MemoryGate(Ram& ram, MemoryCaches& caches)
    : ram_(ram), caches_(caches), watches_(ram.size() >> cpu::kPageShift) {
  ram.set_caches(caches);
}

void MemoryGate::map(PhysicalRange range, MemoryDevice& device) {
  cpu::check(range.first.page_offset() == 0 && range.end().page_offset() == 0 &&
                 !ram_.contains(range.first),
             "a device takes whole pages outside RAM");
  mappings_.push_back({range, &device});
}

void MemoryGate::map_rom(cpu::Physical first, std::span<const std::byte> contents) {
  cpu::check(rom_.empty() && first.page_offset() == 0 && contents.size() % cpu::kPageSize == 0 &&
                 !ram_.contains(first),
             "the one ROM takes whole pages outside RAM");
  rom_address_ = first;
  rom_ = contents;
}

const std::byte* MemoryGate::rom_at(cpu::Physical address) const {
  const std::uint64_t offset = address - rom_address_;
  return offset < rom_.size() ? &rom_[offset] : nullptr;
}

std::byte* MemoryGate::direct(cpu::Physical frame, cpu::Access access) {
  if (!ram_.contains(frame)) {
    return access == cpu::Access::kWrite ? nullptr : const_cast<std::byte*>(rom_at(frame.page()));
  }
  return is_watched(frame, access) ? nullptr : host(frame.page(), access);
}

std::byte* MemoryGate::direct_for_owner(cpu::Physical frame, cpu::Access access) {
  return ram_.contains(frame) && all_watchers(frame, access, &Watcher::yields_to_owner)
             ? host(frame.page(), access)
             : direct(frame, access);
}

std::byte* MemoryGate::lend(const cpu::Requester& who, cpu::Physical address, std::size_t size,
                            cpu::Access access) {
  const MemoryAccess asked{who, access, address, view(address, size)};
  const auto ignores = [&](const Watcher& watcher) {
    return watcher.ignores && watcher.ignores(asked);
  };
  return !asked.bytes.empty() && all_watchers(address, access, ignores) ? host(address, access)
                                                                        : nullptr;
}

std::byte* MemoryGate::host(cpu::Physical address, cpu::Access access) {
  return access == cpu::Access::kWrite ? ram_.for_writing(address)
                                       : const_cast<std::byte*>(ram_.for_reading(address));
}

bool MemoryGate::read(const cpu::Requester& who, cpu::Physical address, std::span<std::byte> data) {
  return for_each_page(address, data,
                       [&](auto at, auto piece) { return read_in_page(who, at, piece); });
}

bool MemoryGate::write(const cpu::Requester& who, cpu::Physical address,
                       std::span<const std::byte> data) {
  return for_each_page(address, data,
                       [&](auto at, auto piece) { return write_in_page(who, at, piece); });
}

bool MemoryGate::read_in_page(const cpu::Requester& who, cpu::Physical address,
                              std::span<std::byte> data) {
  if (ram_.contains(address)) {
    const std::span source(ram_.for_reading(address), data.size());
    if (is_watched(address, cpu::Access::kRead) &&
        !watchers_allow({who, cpu::Access::kRead, address, source})) {
      std::ranges::fill(data, std::byte{0});
      return false;
    }
    std::ranges::copy(source, data.begin());
    if (is_watched(address, cpu::Access::kRead)) {
      redact({who, cpu::Access::kRead, address, source}, data);
    }
  } else if (const Mapping* mapping = mapping_at(address)) {
    mapping->device->read_memory(address - mapping->range.first, data);
  } else if (const std::byte* rom = rom_at(address)) {
    std::copy_n(rom, data.size(), data.begin());
  } else {
    std::ranges::fill(data, std::byte{0xff});
  }
  return true;
}

bool MemoryGate::write_in_page(const cpu::Requester& who, cpu::Physical address,
                               std::span<const std::byte> data) {
  if (!ram_.contains(address)) {
    if (const Mapping* mapping = mapping_at(address)) {
      mapping->device->write_memory(address - mapping->range.first, data);
    }
    return true;
  }
  const std::size_t frame = ram_.frame_index(address);
  const bool has_pass = who.kind == cpu::Requester::Kind::kCpuStructure && pass_ &&
                        who.index == pass_->cpu && address.page() == pass_->still_asked.page() &&
                        address != pass_->still_asked;
  if (has_pass || !covers(watches_.merged(frame), cpu::Access::kWrite)) {
    store(address, data);
    return true;
  }
  // Most frames have one watcher, which only allows.
  const MemoryAccess access{who, cpu::Access::kWrite, address, data};
  const auto entries = watches_.watchers_of(frame);
  const Watcher& first = *watchers_[static_cast<std::size_t>(entries.front().watcher)];
  const bool is_simple = entries.size() == 1 && first.allow && !first.written;
  if (!(is_simple ? first.allow(access) : watchers_allow(access))) return false;
  store(address, data);
  if (!is_simple || watches_.watchers_of(frame).data() != entries.data()) tell_watchers(access);
  return true;
}

void MemoryGate::store(cpu::Physical address, std::span<const std::byte> data) {
  std::memmove(ram_.for_writing(address), data.data(), data.size());
  caches_.memory_changed(address, data.size());
}

const MemoryGate::Mapping* MemoryGate::mapping_at(cpu::Physical address) const {
  const auto found = std::ranges::find_if(mappings_, [&](const Mapping& mapping) {
    return mapping.range.first <= address && address < mapping.range.end();
  });
  return found == mappings_.end() ? nullptr : &*found;
}

bool MemoryGate::is_watched(cpu::Physical address, cpu::Access access) const {
  return covers(watches_.merged(ram_.frame_index(address)), access);
}

bool MemoryGate::watchers_allow(const MemoryAccess& access) {
  bool allowed = true;
  for_each_watcher(access.address, access.access, [&](const Watcher& watcher) {
    if (watcher.allow) allowed = watcher.allow(access) && allowed;
  });
  return allowed;
}

void MemoryGate::redact(const MemoryAccess& read, std::span<std::byte> data) const {
  for_each_watcher(read.address, cpu::Access::kRead, [&](const Watcher& watcher) {
    if (watcher.redact) watcher.redact(read, data);
  });
}

void MemoryGate::tell_watchers(const MemoryAccess& write) {
  for_each_watcher(write.address, cpu::Access::kWrite, [&](const Watcher& watcher) {
    if (watcher.written) watcher.written(write);
  });
}

WatcherId MemoryGate::add_watcher(Watcher watcher) {
  watchers_.push_back(std::make_unique<Watcher>(std::move(watcher)));
  return static_cast<WatcherId>(watchers_.size() - 1);
}

void MemoryGate::watch(WatcherId watcher, cpu::Physical first, std::uint64_t size, Watch what) {
  if (size == 0) {
    return;
  }
  end_pass();
  cpu::check(static_cast<std::size_t>(watcher) < watchers_.size(), "the watcher was added");
  const cpu::Physical end =
      first + std::min(size, std::numeric_limits<std::uint64_t>::max() - first.value());
  for (const PhysicalRange& range : ram_.ranges()) {
    const cpu::Physical start = std::max(first.page(), range.first);
    bool stricter = false;
    cpu::Physical page = start;
    for (; page < std::min(end, range.end()); page = page + cpu::kPageSize) {
      stricter = watches_.set(ram_.frame_index(page), {watcher, what}) || stricter;
    }
    if (stricter) {
      caches_.revoke_direct_access(start, page - start);
    }
  }
}

void MemoryGate::unwatch_all(WatcherId watcher) {
  end_pass();
  watches_.clear(watcher);
}

void MemoryGate::pass(cpu::CpuIndex cpu, cpu::Physical still_asked) {
  if (watches_.watchers_of(ram_.frame_index(still_asked)).size() == 1) pass_ = {cpu, still_asked};
}

std::span<const std::byte> MemoryGate::view(cpu::Physical address, std::uint64_t size) const {
  if (!ram_.contains(address, size)) {
    return {};
  }
  return {ram_.for_reading(address), size};
}

bool MemoryGate::peek(cpu::Physical address, std::span<std::byte> data) const {
  if (!ram_.contains(address, data.size())) {
    return false;
  }
  std::copy_n(ram_.for_reading(address), data.size(), data.begin());
  return true;
}

bool MemoryGate::poke(cpu::Physical address, std::span<const std::byte> data) {
  if (!ram_.contains(address, data.size())) {
    return false;
  }
  return for_each_page(address, data, [&](auto at, auto piece) {
    store(at, piece);
    return true;
  });
}

}  // namespace emulator

#include "emulator/memory/dma_gate.h"

#include <algorithm>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/bytes.h"
#include "emulator/memory/gate.h"

namespace emulator {
namespace {

cpu::Requester requester_of(const DmaAccess& access) {
  return {cpu::Requester::Kind::kDevice, static_cast<unsigned>(access.device)};
}

// Calls `move(address, piece)` for the part of `data` in each page, until one fails. Gives what has
// not been moved.
template <typename Byte, typename Move>
std::span<Byte> by_page(BusAddress address, std::span<Byte> data, Move move) {
  while (!data.empty()) {
    const std::size_t size = std::min(data.size(), cpu::kPageSize - address.page_offset());
    if (!move(address, data.first(size))) {
      break;
    }
    address = address + size;
    data = data.subspan(size);
  }
  return data;
}

}  // namespace

std::optional<cpu::InterruptMessage> decode(Msi message) {
  constexpr std::uint8_t kFixed = 0;
  constexpr std::uint8_t kLowestPriority = 1;
  const auto mode = static_cast<std::uint8_t>(message.data >> 8 & 7);
  const bool logical = (message.address & 4) != 0;
  const bool to_any_one = logical && (message.address & 8) != 0 && mode == kFixed;
  if (mode == 3 || mode == 6) {
    return std::nullopt;
  }
  return cpu::InterruptMessage{.vector = static_cast<std::uint8_t>(message.data),
                               .delivery_mode = to_any_one ? kLowestPriority : mode,
                               .destination = message.address >> 12 & 0xff,
                               .logical_destination = logical,
                               .level_triggered = (message.data >> 15 & 1) != 0};
}

void Dma::begin(DmaJob job) const {
  for (const DmaInspector& inspector : gate_->inspectors_) {
    if (inspector.begun) {
      inspector.begun(device_, job);
    }
  }
}

bool Dma::read(DmaJob job, BusAddress address, std::span<std::byte> data) const {
  const auto rest = by_page(address, data, [&](BusAddress at, std::span<std::byte> piece) {
    return gate_->read_in_page({device_, job, cpu::Access::kRead, at}, piece);
  });
  std::ranges::fill(rest, std::byte{0});
  return rest.empty();
}

bool Dma::write(DmaJob job, BusAddress address, ByteView data) const {
  const auto rest = by_page(address, data, [&](BusAddress at, ByteView piece) {
    return gate_->write_in_page({.device = device_,
                                 .job = job,
                                 .access = cpu::Access::kWrite,
                                 .bus_address = at,
                                 .bytes = piece});
  });
  return rest.empty();
}

bool Dma::interrupt(Msi message) const {
  return Msi::is_in_window(message.address) &&
         gate_->interrupt({device_, DmaJob{}, cpu::Access::kWrite, BusAddress(message.address)},
                          message);
}

DmaGate::DmaGate(MemoryGate& memory, Deliver deliver)
    : memory_(memory), deliver_(std::move(deliver)) {}

Dma DmaGate::attach(DeviceId device, std::string name) {
  cpu::check(names_.emplace(device, std::move(name)).second, "a bus address has one device");
  return {*this, device};
}

Dma DmaGate::attach(DeviceId device, std::string name, Iommu& iommu) {
  cpu::check(iommu_ == nullptr, "there is one IOMMU");
  iommu_ = &iommu;
  iommu_device_ = device;
  return attach(device, std::move(name));
}

DmaGate::InspectorId DmaGate::add_inspector(DmaInspector inspector) {
  return inspectors_.insert(inspectors_.end(), std::move(inspector));
}

bool DmaGate::allows_root(TranslationRoot before, TranslationRoot after) const {
  bool allowed = true;
  for (const DmaInspector& inspector : inspectors_) {
    allowed = (!inspector.allow_root || inspector.allow_root(before, after)) && allowed;
  }
  return allowed;
}

bool DmaGate::is_stale(const DmaAccess& access) const {
  const auto peek = [this](cpu::Physical address, std::span<std::byte> data) {
    return memory_.peek(address, data);
  };
  return translates(access.device) && access.route != DmaRoute::kIommuTable &&
         iommu_->look_up(access, peek) != access.address;
}

Iommu::Tables DmaGate::tables_for(const DmaAccess& request) {
  return [this, &request](cpu::Physical address, std::span<std::byte> data) {
    return read_ram({request.device, request.job, cpu::Access::kRead, request.bus_address,
                     DmaRoute::kIommuTable, address},
                    data);
  };
}

bool DmaGate::translate(DmaAccess& request) {
  if (!translates(request.device)) {
    request.address = cpu::Physical(request.bus_address.value());
    return true;
  }
  const auto target = iommu_->translate(request, tables_for(request));
  if (target) {
    request.address = target->address;
    request.route = target->route;
  }
  return target.has_value();
}

bool DmaGate::admits(const DmaAccess& access) const {
  bool allowed = true;
  for (const DmaInspector& inspector : inspectors_) {
    allowed = (!inspector.allow || inspector.allow(access)) && allowed;
  }
  return allowed;
}

bool DmaGate::read_ram(DmaAccess access, std::span<std::byte> data) {
  access.bytes = memory_.view(access.address, data.size());
  return !access.bytes.empty() && admits(access) &&
         memory_.read(requester_of(access), access.address, data);
}

bool DmaGate::read_in_page(DmaAccess request, std::span<std::byte> data) {
  return !Msi::is_in_window(request.bus_address.value()) && translate(request) &&
         read_ram(request, data);
}

bool DmaGate::write_in_page(DmaAccess request) {
  if (const std::uint64_t address = request.bus_address.value(); Msi::is_in_window(address)) {
    const bool is_message = request.bytes.size() == sizeof(Msi::data) && address % 4 == 0;
    if (is_message) {
      interrupt(request, {static_cast<std::uint32_t>(address),
                          read_at<std::uint32_t>(request.bytes, 0).value()});
    }
    return is_message;
  }
  return translate(request) && memory_.ram().contains(request.address) && admits(request) &&
         memory_.write(requester_of(request), request.address, request.bytes);
}

bool DmaGate::interrupt(const DmaAccess& request, Msi message) {
  const auto decoded = translates(request.device)
                           ? iommu_->remap(request.device, message, tables_for(request))
                           : decode(message);
  return decoded && deliver_(*decoded);
}

}  // namespace emulator

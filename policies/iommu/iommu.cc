// iommu: no device reaches protected memory, whatever the kernel programs. A transfer is judged by
// the frame that it arrives at, so neither the guest's IOMMU nor the lack of one makes a
// difference. The rules are listed at the end of this file.
#include "policies/iommu/iommu.h"

#include <memory>
#include <string>
#include <string_view>

#include "sva/devices.h"
#include "sva/text.h"

namespace policies {
namespace {

using sva::in_hex;

class Iommu final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    context_ = &context;
    guest_ = &context.guest();
    devices_ = &context.devices();
    if (knows("dma-code", sva::Knowledge::kImageCode)) {
      knows("dma-code (for modules)", sva::Knowledge::kAllCode);
    }
    knows("dma-rodata", sva::Knowledge::kImageReadOnlyData);
    knows_tables_ = knows("dma-page-table", sva::Knowledge::kPageTables);
    devices_->vet_transfers([this](const sva::Transfer& transfer) { return vet(transfer); });
    devices_->vet_root_changes([this](const sva::RootChange& change) { return vet(change); });
  }

 private:
  bool knows(std::string_view rule, sva::Knowledge knowledge) {
    try {
      guest_->require(knowledge);
      return true;
    } catch (const sva::CannotArm& refusal) {
      context_->leave_unarmed(rule, refusal.what());
      return false;
    }
  }

  sva::Verdict vet(const sva::Transfer& transfer) const {
    const sva::Physical frame = transfer.access.bytes.first;
    const sva::FrameType type = guest_->frame_type(frame);
    if (type == sva::FrameType::kGhost && !guest_->is_granted(transfer.access)) {
      return deny(transfer, "dma-ghost", "ghost memory");
    }
    if (transfer.access.access == sva::Access::kRead) {
      return sva::Verdict::allow();
    }
    // A hostile kernel may have given a process a frame that is something else too.
    const bool is_ghost = type == sva::FrameType::kGhost;
    if (type == sva::FrameType::kCode || (is_ghost && guest_->trusted_address(frame))) {
      return deny(transfer, "dma-code", "kernel code" + place_of(frame));
    }
    if (type == sva::FrameType::kReadOnlyData) {
      return deny(transfer, "dma-rodata", "read-only data" + place_of(frame));
    }
    if (knows_tables_ && devices_->holds_live_page_table(frame)) {
      return deny(transfer, "dma-page-table", "a page table");
    }
    if (devices_->holds_vmx_structure(frame)) {
      return deny(transfer, "dma-vmx", "a VMX structure");
    }
    return sva::Verdict::allow();
  }

  // Transfers are still vetted during a shutdown, so a feigned one gains no protected frame.
  sva::Verdict vet(const sva::RootChange& change) const {
    if (devices_->is_shutting_down() ? !change.after : !change.before) {
      return sva::Verdict::allow();
    }
    if (!change.before) {
      return context_->report(
          {.rule = "table-redirect",
           .physical = change.after,
           .detail = "the IOMMU is told to translate again, during a shutdown"});
    }
    if (!change.after) {
      return context_->report(
          {.rule = "translation-off", .detail = "the IOMMU is told to stop translating"});
    }
    return context_->report({.rule = "table-redirect",
                             .physical = change.after,
                             .detail = "the IOMMU is told to take its root table from " +
                                       in_hex(change.after->value()) + " instead of " +
                                       in_hex(change.before->value())});
  }

  std::string place_of(sva::Physical frame) const {
    const auto address = guest_->trusted_address(frame);
    const std::string name = address ? guest_->name_of(*address) : "";
    return name.empty() ? "" : " (" + name + ")";
  }

  std::string_view route_of(const sva::Transfer& transfer) const {
    if (devices_->is_stale(transfer)) {
      return ", through a stale entry in the IOMMU's caches";
    }
    switch (transfer.route) {
      case sva::Route::kPassedThrough:
        return ", which the IOMMU passes through";
      case sva::Route::kWalked:
      case sva::Route::kCached:
        return ", through a mapping in the IOMMU";
      case sva::Route::kUntranslated:
      case sva::Route::kIommuTable:
        break;
    }
    return "";
  }

  sva::Verdict deny(const sva::Transfer& transfer, std::string_view rule,
                    const std::string& target) const {
    const sva::MemoryAccess& access = transfer.access;
    const sva::Origin origin = devices_->origin_of(transfer);
    std::string detail = devices_->name_of(transfer);
    if (transfer.route == sva::Route::kIommuTable) {
      detail += " has the IOMMU read a table from " + target + ", for";
    } else {
      detail += access.access == sva::Access::kRead ? " reads " : " writes ";
      detail += std::to_string(access.bytes.size) + (access.bytes.size == 1 ? " byte" : " bytes");
      detail += " of " + target + " at";
    }
    detail.append(" bus address " + in_hex(transfer.bus_address.value()))
        .append(route_of(transfer));
    if (origin.instruction == sva::Virtual()) {
      detail += "; the instruction that started it is not known";
    }
    return context_->report(
        {.rule = rule, .physical = access.bytes.first, .detail = detail, .origin = origin});
  }

  sva::Context* context_ = nullptr;
  const sva::Guest* guest_ = nullptr;
  sva::Devices* devices_ = nullptr;
  bool knows_tables_ = false;
};

}  // namespace

sva::PolicyDefinition iommu() {
  return {
      .name = "iommu",
      .summary = "no device reaches protected memory, whatever the kernel programs",
      .make = [] { return std::make_unique<Iommu>(); },
      .rules = {
          {"dma-ghost",
           "No device reaches ghost memory, beyond a buffer that its owner's system call names."},
          {"dma-code", "No device writes kernel code."},
          {"dma-rodata", "No device writes the read-only data of the kernel or its modules."},
          {"dma-page-table", "No device writes a page table."},
          {"dma-vmx", "No device writes a structure that VMX is using."},
          {"translation-off", "Once the IOMMU translates, it does so until the kernel shuts down."},
          {"table-redirect", "While the IOMMU translates, it keeps its root table."},
      }};
}

}  // namespace policies

#include "monitors/files/linux/appraiser.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>

#include "monitors/call_scopes.h"
#include "monitors/files/linux/reader.h"

namespace monitors::linux_files {
namespace {

using sva::Instruction;
using sva::Virtual;

constexpr std::uint32_t kEnforce = 1;  // in ima_appraise
constexpr std::int64_t kPass = 0;
constexpr std::uint32_t kImaKeyring = 1;
constexpr std::uint64_t kLongestLabel = 4096;
// On the stack, for a label that holds a digest.
constexpr std::uint64_t kLabelRoom = 80;
constexpr std::size_t kMostRelabellings = 1U << 15;

// By their numbers in Linux's ABI.
constexpr std::array<std::string_view, 8> kAlgorithms = {"md4",    "md5",    "sha1",   "rmd160",
                                                         "sha256", "sha384", "sha512", "sha224"};

// The start of struct ima_digest_data.
struct HashHeader {
  std::uint8_t algorithm = 0;
  std::uint8_t size = 0;
};

bool enforces(const GuestOs& os) {
  if (!os.symbol("ima_appraise_measurement")) {
    throw sva::CannotArm("the Linux kernel was built without IMA appraisal");
  }
  return (os.read<std::uint32_t>(os.kernel().symbol("ima_appraise")).value_or(0) & kEnforce) != 0;
}

const char* cache_structure(const Kernel& kernel) {
  return kernel.field("ima_iint_cache", "ima_hash") ? "ima_iint_cache" : "integrity_iint_cache";
}

}  // namespace

Appraiser::Appraiser(Hardware& hardware, const GuestOs& os, const Structures& structures,
                     Relabellings& relabellings, const sva::Appraising& appraising)
    : hardware_(hardware),
      os_(os),
      structures_(structures),
      relabellings_(relabellings),
      appraising_(appraising),
      is_enforcing_(enforces(os)),
      hash_(os.kernel().offset(cache_structure(os.kernel()), "ima_hash")),
      digest_(os.kernel().offset("ima_digest_data", "digest")),
      failure_(os.kernel().types()->enumerator("integrity_status", "INTEGRITY_FAIL").value_or(2)),
      injector_(hardware, os, kInjectionHost,
                [this](Virtual stack, std::uint64_t result) { on_stored(stack, result); }),
      hooks_(hardware) {
  const auto hook = [this](std::string_view function, auto handler) {
    hooks_.observe({.address = os_.kernel().symbol(function), .privilege = sva::Privilege::kKernel},
                   [this, handler](const Instruction& entry) { (this->*handler)(entry); });
  };
  hook("__vfs_setxattr_noperm", &Appraiser::on_store);
  if (is_enforcing_) {
    hook("ima_appraise_measurement", &Appraiser::on_appraisal);
    hook("integrity_digsig_verify", &Appraiser::on_signature_check);
  }
}

// Its arguments are the use, IMA's record of the file, the file, its name, and IMA's own copy of
// the label, with its size or an error.
void Appraiser::on_appraisal(const Instruction& entry) {
  if (!appraising_.judge) {
    return;
  }
  const AddressSpace space = structures_.space();
  const Virtual hash = space.read<Virtual>(Virtual(entry.argument(1)) + hash_).value_or(Virtual());
  const auto [algorithm, size] = space.read<HashHeader>(hash).value_or(HashHeader());
  const std::vector<std::byte> digest = read_label(hash + digest_, size);
  const Virtual file(entry.argument(2));
  const File opened = structures_.file(file).value_or(File());
  const Inode inode = structures_.inode(opened.inode).value_or(Inode());
  const Virtual place(entry.argument(4));
  const auto label_size = static_cast<std::int32_t>(entry.argument(5));
  std::vector<std::byte> label = read_label(place, std::max(label_size, 0));
  if (label.empty() && label_size > 0) {
    label = {std::byte{0}};  // of no type: one that is too long must not pass for none
  }

  const auto [verdict, shown] = appraising_.judge(
      {.measurement = {.use = sva::FileUse::kAppraisal,
                       .algorithm =
                           algorithm < kAlgorithms.size() ? kAlgorithms.at(algorithm) : "unknown",
                       .digest = digest,
                       .path = [&] { return structures_.path_of(file); }},
       .label = label,
       .size = inode.stamp.size,
       .is_being_written = inode.has_writers});
  if (!verdict.allows()) {
    injector_.skip_function(Detour::from(entry), failure_);
  } else if (label.empty() && opened.is_created && !appraising_.relabel) {
    // IMA would remember its own pass until the file is closed, whatever is written to it.
    injector_.skip_function(Detour::from(entry), kPass);
  } else if (shown.size() == label.size()) {
    injector_.write(place, shown);
  }
}

// The judge has just seen this signature, so the guest's keyring has no say.
void Appraiser::on_signature_check(const Instruction& entry) {
  if (appraising_.judge && static_cast<std::uint32_t>(entry.argument(0)) == kImaKeyring) {
    injector_.skip_function(Detour::from(entry), 0);
  }
}

// The value lies in IMA's record of the file, where the true digest must stay. So the call is made
// again, with a value on the stack. What programs store is left as it is.
void Appraiser::on_store(const Instruction& entry) {
  if (!appraising_.relabel ||
      !os_.kernel().symbols().name_of(return_address_at(hardware_, entry)).starts_with("ima_")) {
    return;
  }
  const std::vector<std::byte> label =
      appraising_.relabel(read_label(Virtual(entry.argument(3)), entry.argument(4)));
  if (label.empty()) {
    return;
  }
  const Detour detour = Detour::from(entry);
  std::erase_if(relabellings_, [&](const Detour& old) { return old.stack() == detour.stack(); });
  if (label.size() > kLabelRoom || relabellings_.size() >= kMostRelabellings) {
    return injector_.skip_function(detour, -ENOMEM);
  }
  relabellings_.push_back(detour);
  const Virtual room = detour.stack() - kLabelRoom;
  injector_.write(room, label);
  injector_.call(room, entry.address,
                 {entry.argument(0), entry.argument(1), entry.argument(2), room.value(),
                  label.size(), entry.argument(5)});
}

void Appraiser::on_stored(Virtual stack, std::uint64_t result) {
  const auto found = std::ranges::find(relabellings_, stack + kLabelRoom, &Detour::stack);
  if (found != relabellings_.end()) {
    injector_.skip_function(*found, static_cast<std::int64_t>(result));
    relabellings_.erase(found);
  }
}

std::vector<std::byte> Appraiser::read_label(Virtual address, std::uint64_t size) const {
  std::vector<std::byte> label(size <= kLongestLabel ? size : 0);
  if (!structures_.space().read(address, label)) {
    label.clear();
  }
  return label;
}

}  // namespace monitors::linux_files

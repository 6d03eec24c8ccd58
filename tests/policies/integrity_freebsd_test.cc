// integrity on FreeBSD's adapter. The test plays the kernel's part in each injected call.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <string>

#include "emulator/bytes.h"
#include "monitors/files/running_hash.h"
#include "policies/integrity/integrity.h"
#include "tests/monitors/loaded_kernel.h"

namespace monitors {
namespace {

using sva::Virtual;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Virtual kHeap(0xffff'fe00'0000'0000);
constexpr sva::Physical kHeapFrames(0x60'0000);
constexpr std::uint64_t kHeapSize = 1 << 20;
constexpr std::uint64_t kReadAndExecute = 5;
constexpr int kInterrupted = 4;
constexpr int kNoAccess = 13;

// Longer than one piece of a reading.
std::string listed() {
  return std::string(70'000, 'a') + "end";
}

policies::IntegrityOptions options() {
  RunningHash hash;
  hash.add(emulator::text_bytes(listed()));
  const Digest digest = hash.finish();
  const auto bytes = digest.bytes();
  return {.allowlist = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end()),
          .paths = {"/etc"}};
}

class FreeBsdFiles : public testing::Test, protected LoadedKernel {
 protected:
  struct File {
    std::string path;  // empty if the kernel has lost it
    std::string contents;
    Virtual object;
  };

  FreeBsdFiles()
      : LoadedKernel("mini_freebsd_files", {.policies = {policies::integrity(options())}}) {
    for (std::uint64_t offset = 0; offset < kHeapSize; offset += sva::kPageSize) {
      hardware->map(root, kHeap + offset, kHeapFrames + offset);
    }
    for (std::uint64_t page = 0; page < 32; ++page) {
      hardware->poke(frame("pages") + ((88 * page) + 32), (0x400 + page) * sva::kPageSize);
    }
    hardware->poke(frame("KPML4phys"), root);
    const Virtual thread = make({{8, process_.value()}});
    hardware->cpu().gs_base = cpu::Virtual(make({{0, thread.value()}}).value());
  }

  void boot() {
    set_system_call_entry("Xfast_syscall");
    hardware->execute(at("start_init"));
  }

  // A structure with these words at these offsets.
  Virtual make(const std::map<std::uint64_t, std::uint64_t>& fields, std::uint64_t size = 1024) {
    const Virtual start = std::exchange(unused_, unused_ + size);
    for (const auto& [offset, word] : fields) set(start + offset, word);
    return start;
  }
  static sva::Physical in_heap(Virtual address) { return kHeapFrames + (address - kHeap); }
  void set(Virtual address, std::uint64_t word) { hardware->poke(in_heap(address), word); }
  std::uint64_t get(Virtual address) const {
    return hardware->peek<std::uint64_t>(in_heap(address));
  }
  void put(Virtual address, std::string_view text) {
    hardware->memory().poke(cpu::Physical(in_heap(address).value()), emulator::text_bytes(text));
  }

  Virtual add_file(const std::string& path, const std::string& contents) {
    const Virtual vnode = make({{0, 1}});
    const Virtual object = make({{184, vnode.value()}});
    set(vnode + 264, object.value());
    files_[vnode] = {.path = path, .contents = contents, .object = object};
    return vnode;
  }

  // Side by side from 0x1000, a page each. Gives the last entry.
  Virtual map_objects(std::initializer_list<Virtual> objects) {
    const Virtual head = make({{16, 1UL << 47}});
    set(process_ + 520, head.value());
    Virtual last = head;
    for (std::uint64_t start = 0x1000; const Virtual object : objects) {
      const Virtual entry = make({{0, last.value()},
                                  {8, head.value()},
                                  {16, start},
                                  {24, start + 0x1000},
                                  {48, object.value()}});
      set(std::exchange(last, entry) + 8, entry.value());
      start += 0x1000;
    }
    set(head, last.value());
    return last;
  }

  // Gives the error that the function was made to return, or 0 if it was let run.
  int enter(std::string_view function, std::initializer_list<std::uint64_t> arguments) {
    auto& registers = hardware->cpu().general;
    for (std::size_t index = 0; const std::uint64_t argument : arguments) {
      registers.at(kArguments.at(index++)) = argument;
    }
    registers[cpu::kRsp] = (stack_ + 4088).value();
    const auto before = registers;
    const Virtual call = at("vn_vget_ino_gen");
    Virtual next = at(function);
    for (Virtual last; next != last && next != call + 3;
         next = Virtual(hardware->cpu().rip.value())) {
      if (next == call) {
        EXPECT_EQ(registers[cpu::kRsp] % 16, 0U);
        registers[cpu::kRax] = serve(Virtual(registers[cpu::kRbx]));
        next = call + 2;
      }
      hardware->execute(last = next);
    }
    EXPECT_THAT(held_, testing::Each(testing::Pair(testing::_, 0)));
    if (next == call + 3) return static_cast<int>(registers[cpu::kRax]);
    EXPECT_EQ(registers, before);
    return 0;
  }

  int exec(Virtual vnode) {
    return enter("exec_map_first_page", {make({{16, vnode.value()}}).value()});
  }
  int map(Virtual vnode, std::uint64_t rights = kReadAndExecute) {
    return enter("vm_mmap_vnode", {0, 0, rights, 0, 0, vnode.value()});
  }
  int open(Virtual vnode) {
    return enter("finstall_refed", {0, make({{0, 1}, {24, vnode.value()}, {40, 1}}).value()});
  }
  bool runs(sva::Physical page) {
    hardware->cpu().privilege_level = 3;
    const cpu::Verdict verdict = hardware->use_cached(Virtual(0x1000), page, cpu::Access::kFetch);
    hardware->cpu().privilege_level = 0;
    return verdict == cpu::Verdict::kAllow;
  }
  std::vector<std::string> broken_rules() const {
    std::vector<std::string> rules;
    for (const Violation& row : sink.rows) rules.emplace_back(row.rule);
    return rules;
  }

  Virtual unused_ = kHeap;
  Virtual stack_ = make({}, sva::kPageSize);
  Virtual buffer_ = make({}, 64 << 10);
  Virtual process_ = make({});
  std::map<Virtual, File> files_;
  unsigned readings_ = 0;

 private:
  static constexpr std::array kArguments = {cpu::kRdi, cpu::kRsi, cpu::kRdx,
                                            cpu::kRcx, cpu::kR8,  cpu::kR9};

  Virtual argument(std::size_t index) const {
    const auto& registers = hardware->cpu().general;
    return Virtual(index < 6 ? registers.at(kArguments.at(index))
                             : get(Virtual(registers[cpu::kRsp]) + (8 * (index - 6))));
  }

  std::uint64_t serve(Virtual function) {
    for (const auto& [take, give_back] :
         std::map<std::string, std::string>{{"_vm_map_lock_read", "_vm_map_unlock_read"},
                                            {"__rw_rlock_int", "_rw_runlock_cookie_int"},
                                            {"_vn_lock", "VOP_UNLOCK_APV"},
                                            {"vref", "vrele"},
                                            {"malloc", "free"}}) {
      held_[take] += function == at(take) ? 1 : function == at(give_back) ? -1 : 0;
    }
    if (function == at("malloc")) return buffer_.value();
    if (function == at("vn_fullpath")) return give_path();
    if (function == at("vn_rdwr")) read_piece();
    if (function == at("vm_object_kvme_type")) set(argument(1), get(argument(0) + 184));
    if (function == at("VOP_STAT_APV")) {
      const Virtual attributes(get(argument(1) + 16));
      put(attributes, std::string(224, '\0'));
      set(attributes + 24, 0x8000);
      set(attributes + 112, files_.at(Virtual(get(argument(1) + 8))).contents.size());
    }
    return 0;
  }

  std::uint64_t give_path() {
    const std::string& path = files_.at(argument(0)).path;
    if (path.empty()) return 2;
    ++held_["malloc"];
    put(buffer_, path + '\0');
    set(argument(1), buffer_.value());
    return 0;
  }

  void read_piece() {
    EXPECT_EQ(held_["_vm_map_lock_read"], 0);
    const std::uint64_t wanted = argument(3).value();
    const std::string piece = files_.at(argument(1)).contents.substr(argument(4).value(), wanted);
    readings_ += argument(4) == Virtual() ? 1 : 0;
    put(argument(2), piece);
    set(argument(9), wanted - piece.size());
  }

  std::map<std::string, int> held_;  // locks, references and memory
};

TEST_F(FreeBsdFiles, EachUseOfAnUnlistedFileFailsUnderItsOwnRule) {
  boot();
  for (const auto& [contents, error] : {std::pair{listed(), 0}, {listed() + "\n", kNoAccess}}) {
    const Virtual vnode = add_file("/etc/f", contents);
    EXPECT_EQ(exec(vnode), error);
    EXPECT_EQ(map(vnode), error);
    EXPECT_EQ(enter("mac_kld_check_load", {0, vnode.value()}), error);
    EXPECT_EQ(open(vnode), error);
    EXPECT_EQ(map(vnode, 1), 0);
  }
  EXPECT_THAT(broken_rules(), ElementsAre("unlisted-program", "unlisted-library", "unlisted-module",
                                          "unlisted-file"));
  EXPECT_THAT(sink.rows.at(0).detail, HasSubstr("/etc/f is not on the allowlist"));
  EXPECT_EQ(readings_, 2U);
}

TEST_F(FreeBsdFiles, AnOpenIsSelectedByItsPathOrForLackOfOne) {
  boot();
  EXPECT_EQ(open(add_file("/tmp/f", "other")), 0);
  EXPECT_EQ(readings_, 0U);
  EXPECT_EQ(open(add_file("", "other")), kNoAccess);
}

// The file's size and times stay as they were.
TEST_F(FreeBsdFiles, AWriterAChangeOfAttributesAndReuseEachEndADigest) {
  boot();
  for (const char* event : {"vop_stdadd_writecount", "vop_stdadd_writecount_nomsync",
                            "VOP_SETATTR_APV", "VOP_RECLAIM_APV"}) {
    const Virtual vnode = add_file("/bin/f", listed());
    EXPECT_EQ(map(vnode), 0);
    files_[vnode].contents[0] = 'b';
    const std::uint64_t arguments = make({{8, vnode.value()}}).value();
    enter(event, {arguments, arguments});
    EXPECT_EQ(map(vnode), kNoAccess) << event;
  }
  const Virtual written = add_file("/bin/f", listed());
  set(written + 432, 1);
  EXPECT_EQ(map(written), 0);
  files_[written].contents[0] = 'b';
  EXPECT_EQ(map(written), kNoAccess);
}

TEST_F(FreeBsdFiles, MprotectFindsEachFileInItsRangeAndUnderPrivateCopies) {
  boot();
  const auto copy_of = [this](Virtual object) {
    return make({{124, 0x10}, {144, object.value()}});
  };
  map_objects({copy_of({}), files_[add_file("/lib/good", listed())].object,
               copy_of(files_[add_file("/lib/bad", "other")].object)});
  EXPECT_EQ(enter("kern_mprotect", {0, 0x1000, 0x2000, kReadAndExecute}), 0);
  EXPECT_EQ(readings_, 1U);
  EXPECT_EQ(enter("kern_mprotect", {0, 0x1000, 0x2001, kReadAndExecute}), kNoAccess);
  const Virtual arguments = make({{0, 0x3000}, {8, 1}, {16, kReadAndExecute}});
  EXPECT_EQ(enter("sys_mprotect", {0, arguments.value()}), kNoAccess);
}

TEST_F(FreeBsdFiles, AMapThatGoesRoundInACircleIsLeft) {
  boot();
  const Virtual entry = map_objects({Virtual()});
  set(entry + 8, entry.value());
  EXPECT_EQ(enter("kern_mprotect", {0, 0x1000, 0x1000, kReadAndExecute}), 0);
}

TEST_F(FreeBsdFiles, AKilledOrExitingProcessStopsReading) {
  boot();
  const Virtual vnode = add_file("/bin/f", listed());
  for (const auto& [field, bit] : {std::pair{432U, 0x100U}, {184U, 0x400U}}) {
    set(process_ + field, bit);
    EXPECT_EQ(exec(vnode), kInterrupted);
    set(process_ + field, 0);
  }
  EXPECT_EQ(exec(vnode), 0);
  EXPECT_THAT(sink.rows, testing::IsEmpty());
}

TEST_F(FreeBsdFiles, OnlyThePagesOfAllowedFilesAndTheSharedPagesCodeRun) {
  boot();
  const Virtual page = kHeap + (kHeapSize - sva::kPageSize);
  put(page, listed().substr(0, sva::kPageSize));
  EXPECT_FALSE(runs(in_heap(page)));
  EXPECT_EQ(map(add_file("/lib/f", listed())), 0);
  EXPECT_TRUE(runs(in_heap(page)));
  store(in_heap(page), 'b');
  EXPECT_FALSE(runs(in_heap(page)));

  const sva::Physical shared = frame("shared_page");
  for (const auto& [offset, is_data] : {std::pair{8U, true}, {7U, false}, {16U, false}}) {
    const auto original = hardware->peek<char>(shared + offset);
    store(shared + offset, 'x');
    EXPECT_EQ(runs(shared), is_data) << offset;
    store(shared + offset, original);
  }
}

TEST_F(FreeBsdFiles, AKernelWithAnotherLayoutIsRefused) {
  hardware->poke(frame("vn_statfile") + 3, std::uint8_t{32});
  boot();
  EXPECT_THAT(monitor->finish().policies.at(0).why_not_armed, HasSubstr("file.f_vnode at 24"));
}

}  // namespace
}  // namespace monitors

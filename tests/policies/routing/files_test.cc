#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "tests/policies/routing/program.h"

namespace policies::routing {
namespace {

using Rules = std::vector<std::string>;

class PrivateFiles : public RoutedProgram {
 protected:
  // Cuts the power before each call that `work` has the kernel make, and in the middle of each
  // write. Gives all that `look` then saw.
  std::set<std::string> outcomes(const std::function<void()>& prepare,
                                 const std::function<void()>& work,
                                 const std::function<std::string()>& look) {
    std::set<std::string> seen;
    for (int cut = 0, left = -1; left < 0; ++cut) {
      prepare();
      left = cut;
      kernel_ = [&](const Words& call) -> std::optional<std::int64_t> {
        if (left-- > 0) return std::nullopt;
        if (call[0] == SYS_pwrite64) syscall(SYS_pwrite64, call[1], call[2], call[3] / 2, call[4]);
        throw PowerCut();
      };
      try {
        work();
      } catch (const PowerCut&) {
        left = -1;
      }
      boot();
      seen.insert(look());
    }
    EXPECT_EQ(violations_, Rules());
    return seen;
  }
};

TEST_F(PrivateFiles, OutlastABootAndAreNeverInTheClear) {
  const std::string text = std::string(200'000, 'x') + "the end";
  ASSERT_EQ(put("secret", text), 0);
  ASSERT_EQ(put("public", text), 0);
  EXPECT_EQ(on_disk("secret").find("xxxx"), std::string::npos);
  EXPECT_EQ(on_disk("public"), text);
  boot();
  struct stat status = {};
  EXPECT_EQ(call(SYS_stat, path("secret").c_str(), &status), 0);
  EXPECT_EQ(status.st_size, std::ssize(text));
  EXPECT_EQ(get("secret"), text);
  EXPECT_EQ(violations_, Rules());
}

TEST_F(PrivateFiles, EqualContentsLookDifferent) {
  put("secret1", "same");
  put("secret2", "same");
  const auto ending = [&](const char* name) {
    return on_disk(name).substr(on_disk(name).size() - 20);
  };
  EXPECT_NE(ending("secret1"), ending("secret2"));
}

TEST_F(PrivateFiles, DoNotGrowAsTheyAreRewritten) {
  for (int round = 0; round < 20; ++round) put("secret", std::string(5000 + round, 'x'));
  EXPECT_LT(on_disk("secret").size(), 4 * 5020);
}

TEST_F(PrivateFiles, TamperingSwappingRollbackAndRemovalAreCaughtAfterABoot) {
  put("secret", "old");
  const std::string old = on_disk("secret");
  put("secret", "mid");
  put("secret", "new");
  put("secret2", "two");
  const std::string good = on_disk("secret");
  std::string flipped = good;
  flipped.back() ^= 1;
  for (const std::string& bad :
       {flipped, old, on_disk("secret2"), good.substr(0, good.size() - 1), std::string()}) {
    plant("secret", bad);
    boot();
    EXPECT_EQ(get("secret"), error(EIO));
    EXPECT_EQ(std::exchange(violations_, {}), Rules{"file"});
  }
  unlink(path("secret").c_str());
  EXPECT_EQ(get("secret"), error(EIO));
  EXPECT_EQ(call(SYS_access, path("secret").c_str(), F_OK), -EIO);
  EXPECT_EQ(open("secret", O_RDWR | O_CREAT), -EIO);
  plant("secret", good);
  EXPECT_EQ(get("secret"), "new");
}

TEST_F(PrivateFiles, OneThatWasNotImportedIsNeitherReadNorSpoilt) {
  plant("secret", "plain");
  EXPECT_EQ(get("secret"), error(EIO));
  EXPECT_EQ(open("secret", O_WRONLY | O_APPEND | O_CREAT), -EIO);
  EXPECT_EQ(on_disk("secret"), "plain");
}

TEST_F(PrivateFiles, OneThatWasRemovedCannotBeBroughtBack) {
  put("secret", "text");
  const std::string old = on_disk("secret");
  EXPECT_EQ(call(SYS_unlink, path("secret").c_str()), 0);
  EXPECT_EQ(get("secret"), error(ENOENT));
  plant("secret", old);
  EXPECT_EQ(get("secret"), error(EIO));
}

TEST_F(PrivateFiles, ACrashInAWriteLeavesTheOldContentsOrTheNew) {
  const std::string large(150'000, 'L');
  for (const auto& [old, fresh] :
       {std::pair<std::string, std::string>{"old", large}, {large, "new"}}) {
    EXPECT_EQ(outcomes([&] { put("secret", old); }, [&] { put("secret", fresh); },
                       [&] { return get("secret"); }),
              (std::set{old, fresh}));
  }
}

TEST_F(PrivateFiles, ACrashInAShellsRedirectionDoesNotLeaveTheFileEmpty) {
  const auto redirect = [&] {
    const std::int64_t file = open("secret", O_WRONLY | O_TRUNC);
    const std::int64_t copy = call(SYS_dup, file);
    call(SYS_close, file);
    call(SYS_execve, "/bin/program", 0, 0);
    start();
    call(SYS_write, copy, "new", 3);
    call(SYS_close, copy);
  };
  EXPECT_EQ(outcomes([&] { put("secret", "old"); }, redirect, [&] { return get("secret"); }),
            (std::set<std::string>{"old", "new"}));
}

TEST_F(PrivateFiles, ACrashInARenameOrAnUnlinkLeavesOneOutcomeOrTheOther) {
  const auto prepare = [&] {
    put("secret", "old");
    put("secret.new", "new");
  };
  const auto look = [&] { return get("secret") + ", " + get("secret.new"); };
  const auto rename = [&] { call(SYS_rename, path("secret.new").c_str(), path("secret").c_str()); };
  EXPECT_EQ(outcomes(prepare, rename, look),
            (std::set<std::string>{"old, new", "new, " + error(ENOENT)}));
  EXPECT_EQ(outcomes(
                prepare, [&] { call(SYS_unlink, path("secret").c_str()); }, look),
            (std::set<std::string>{"old, new", error(ENOENT) + ", new"}));
}

TEST_F(PrivateFiles, AForkThatEndsDoesNotStoreWhatItsParentHasHalfWritten) {
  for (const int ending : {SYS_exit_group, SYS_execve}) {
    put("secret", "old");
    call(SYS_write, open("secret", O_WRONLY | O_TRUNC | O_CLOEXEC), "ha", 2);
    become_fork();
    call(ending, 0, 0, 0);
    boot();
    EXPECT_EQ(get("secret"), "old");
  }
}

TEST_F(PrivateFiles, AfterABrokenOffUnlinkTheKernelChoosesOnlyOnce) {
  put("secret", "text");
  kernel_ = [](const Words& /*call*/) -> std::optional<std::int64_t> { throw PowerCut(); };
  EXPECT_THROW(call(SYS_unlink, path("secret").c_str()), PowerCut);
  boot();
  const std::string image = on_disk("secret");
  unlink(path("secret").c_str());
  EXPECT_EQ(get("secret"), error(ENOENT));
  plant("secret", image);
  EXPECT_EQ(get("secret"), error(EIO));
}

TEST_F(PrivateFiles, AFailureToStoreIsReportedAndLeavesTheOldContents) {
  put("secret", "old");
  kernel_ = [](const Words& call) {
    return call[0] == SYS_pwrite64 ? std::optional<std::int64_t>(-ENOSPC) : std::nullopt;
  };
  EXPECT_EQ(put("secret", "new"), -ENOSPC);
  kernel_ = nullptr;
  keeps_records_ = false;
  EXPECT_EQ(put("secret", "new"), -EIO);
  EXPECT_EQ(get("secret"), "old");
}

TEST_F(PrivateFiles, NoOtherRoadCarriesThePlaintext) {
  put("public", "plain");
  const std::int64_t file = open("secret", O_RDWR | O_CREAT);
  const std::int64_t other = open("public", O_RDWR);
  EXPECT_EQ(call(SYS_sendfile, file, other, 0, 5), -EINVAL);
  EXPECT_EQ(call(SYS_copy_file_range, other, 0, file, 0, 5, 0), -EINVAL);
  EXPECT_EQ(call(SYS_mmap, 0, 4096, PROT_WRITE, MAP_SHARED, file, 0), -ENODEV);
  EXPECT_EQ(call(SYS_rename, path("public").c_str(), path("secret").c_str()), -EXDEV);
  EXPECT_EQ(call(SYS_rename, path("secret").c_str(), path("public").c_str()), -EXDEV);
  EXPECT_EQ(call(SYS_rename, path("").c_str(), path("moved").c_str()), -EXDEV);
  EXPECT_EQ(call(SYS_link, path("secret").c_str(), path("alias").c_str()), -EPERM);
  EXPECT_EQ(open("", O_TMPFILE | O_RDWR), -EOPNOTSUPP);
  const std::string alias = "/dev/fd/" + std::to_string(file);
  EXPECT_EQ(call(SYS_write, call(SYS_open, alias.c_str(), O_WRONLY), "hidden", 6), 6);
  EXPECT_EQ(call(SYS_exit_group, 0), 0);
  EXPECT_EQ(on_disk("secret").find("hidden"), std::string::npos);
  boot();
  EXPECT_EQ(get("secret"), "hidden");
}

TEST_F(PrivateFiles, AMethodThatIsLeftOutFailsUnlessItIsAboutMetadata) {
  put("secret", "text");
  boot(R"(DISK: ("~/secret", few) few = { .open = priv_open, .write = priv_write })");
  const std::int64_t file = open("secret", O_RDWR);
  struct stat status = {};
  EXPECT_EQ(call(SYS_fstat, file, &status), 0);
  EXPECT_EQ(status.st_size, 4);
  EXPECT_EQ(call(SYS_lseek, file, 0, SEEK_END), 4);
  EXPECT_EQ(violations_, Rules());
  EXPECT_EQ(call(SYS_read, file, &status, 1), -EACCES);
  EXPECT_EQ(call(SYS_mmap, 0, 4096, PROT_READ, MAP_PRIVATE, file, 0), -EACCES);
  EXPECT_EQ(call(SYS_ftruncate, file, 0), -EACCES);
  EXPECT_EQ(call(SYS_unlink, path("secret").c_str()), -EACCES);
  boot(R"(DISK: ("~/secret", priv_readonly))");
  EXPECT_EQ(put("secret", "other"), -EACCES);
  EXPECT_EQ(violations_, Rules(5, "method"));
  EXPECT_EQ(get("secret"), "text");
}

TEST_F(PrivateFiles, HaveALargestSize) {
  const std::int64_t file = open("secret", O_RDWR | O_CREAT);
  EXPECT_EQ(call(SYS_pwrite64, file, "x", 1, kLargestFile), -EFBIG);
  EXPECT_EQ(call(SYS_ftruncate, file, kLargestFile + 1), -EFBIG);
}

}  // namespace
}  // namespace policies::routing

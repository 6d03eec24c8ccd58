// The demo guest's IMA measures, and the emulator decides.
#include "tests/tools/integrity/integrity_fixture.h"
#include "tools/text.h"

namespace tools {
namespace {

class Appraisal : public IntegrityTest {
 protected:
  // Each NAME of the share that has a NAME.label is a labelled script of user 1000 by then.
  std::string appraising(const std::string& script) const {
    return guest_running(R"(
      mount -t securityfs none /sys/kernel/security
      echo user:x:1000:0::/:/bin/sh >>/etc/passwd
      for label in /share/*.label; do
        name=$(basename $label .label); cp /share/$name .; chmod 755 $name; chown 1000 $name
        [ ! -s $label ] || use-file label $name $(cat $label)
      done
      echo appraise fowner=1000 >/sys/kernel/security/ima/policy
    )" + script);
  }

  void add_scripts(const std::string& names) const {
    expect_status(
        0, "for n in " + names +
               "; do printf '#!/bin/sh\\necho %s ran\\n' $n >share/$n; : >share/$n.label; done");
  }

  std::string verdicts(int run) const {
    return sql("SELECT DISTINCT substr(path, 6), verdict FROM measurements WHERE run_id = " +
               std::to_string(run) + " ORDER BY 1, 2");
  }
};

TEST_F(Appraisal, OnlySignaturesByTheHostsKeysAreAccepted) {
  add_scripts("good good1 stranger changed plain bare");
  expect_status(0, R"(set -e
    for k in ours theirs; do
      openssl req -x509 -newkey rsa:2048 -nodes -keyout $k.pem -subj /CN=$k -outform der -out $k.der
    done
    sign() {
      evmctl ima_sign --sigfile -n --key $2.pem -a $3 share/$1
      od -An -v -tx1 share/$1.sig | tr -d ' \n' >share/$1.label
    }
    sign good ours sha256; sign good1 ours sha1; sign stranger theirs sha256
    cp theirs.der share/
    sign changed ours sha256; echo >>share/changed
    echo 0404$(sha256sum <share/plain | cut -c -64) >share/plain.label)");
  const std::string run = appraising(
      "use-file trust /share/theirs.der\n"
      "for s in good good1 stranger changed plain bare; do ./$s; done 2>/dev/null\n"
      "start-stop-daemon -S -p none -c user -x /bin/sh -- -c 'exec 3>new; echo echo new ran >&3; "
      "sh new'");
  const auto ran = [this](int status, const std::string& command) {
    expect_status(status, command + " >console");
    return expect_status(0, "grep -o '[a-z0-9]* ran' console | xargs").out;
  };
  EXPECT_EQ(ran(1, run + "--policy mmu,cfi --ima-key ours.der"), "good ran good1 ran\n");
  EXPECT_EQ(verdicts(1),
            "bare|denied\nchanged|denied\ngood|allowed\ngood1|allowed\nnew|denied\nplain|"
            "denied\nstranger|denied");
  // The guest has only the stranger's key, and believes any digest.
  EXPECT_EQ(ran(0, run + "--no-record"), "stranger ran plain ran new ran\n");
}

TEST_F(Appraisal, OnlyThisMachineCanLabelAFileAndItDoesSoAfterEachChange) {
  add_scripts("good forged padded");
  expect_status(0, R"(set -e
    sva-emu keygen --state ours; sva-emu keygen --state theirs
    sva-emu label --state ours share/good | sed -n 's/^security.ima=0x//p' >share/good.label
    echo 0404$(sha256sum <share/forged | cut -c -64) >share/forged.label
    echo 0404$(sha256sum <share/padded | cut -c -64)$(printf %09000d 0) >share/padded.label)");
  const std::string run = appraising(R"(
    ./good; ./forged; sh <>padded
    echo 'echo changed ran' >>good; ./good; cat good >/dev/null; echo label $(use-file label good)
    start-stop-daemon -S -p none -c user -x /bin/sh -- -c 'echo echo new ran >new'; sh new
    use-file label new 0404$(sha256sum <new | cut -c -64); sh new || echo relabelling failed
  )") + "--policy mmu,cfi --ima-hmac --state ";
  replay_options_ = "--engine interp";
  const std::string out = expect_status(1, run + "ours").out;
  for (const char* text : {"good ran", "changed ran", "new ran", "relabelling failed"}) {
    EXPECT_CONTAINS(out, text);
  }
  EXPECT_FALSE(contains(out, "forged ran"));
  EXPECT_EQ(verdicts(1), "forged|denied\ngood|allowed\nnew|allowed\nnew|denied\npadded|denied");
  const Result relabelled =
      expect_status(0,
                    "echo 'echo changed ran' | cat share/good - >changed;"
                    "sva-emu label --state ours changed | sed -n 's/^security.ima=0x//p'");
  EXPECT_CONTAINS(out, "label " + std::string(trim(relabelled.out)) + "\r");

  EXPECT_FALSE(contains(expect_status(1, run + "theirs --no-record").out, "good ran"));
  expect_refusal(run + "missing", "keygen");
}

}  // namespace
}  // namespace tools

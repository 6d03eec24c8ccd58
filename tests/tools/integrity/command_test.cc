// `sva-emu allowlist`, and what a run makes of its allowlists before any guest starts.
#include "tests/tools/integrity/integrity_fixture.h"

namespace tools {
namespace {

class AllowlistCommand : public IntegrityTest {
 protected:
  AllowlistCommand() {
    expect_status(0,
                  "mkdir -p tree/bin tree/lib && echo one >tree/bin/one && : >tree/bin/empty &&"
                  "echo two >$'tree/bin/two\\nlines' && ln -s /etc/passwd tree/link &&"
                  "mkfifo tree/pipe && echo module | xz >tree/lib/m.ko.xz");
  }

  static constexpr const char* kRun = "sva-emu --restore booted.snap ";
};

TEST_F(AllowlistCommand, AFolderIsListedAsTheUsualToolsWould) {
  for (const std::string name : {"sha1", "sha256", "sha512"}) {
    EXPECT_EQ(expect_status(0, "sva-emu allowlist tree --digest " + name + " | sort").out,
              expect_status(0, "cp -a tree copy; cd copy; unxz -k lib/*; find . -type f -exec " +
                                   name + "sum {} + | sed 's,  \\./,  /,' | sort; rm -r ../copy")
                  .out);
  }
}

TEST_F(AllowlistCommand, APackageGivesItsFilesAndItsScripts) {
  expect_status(
      0,
      "rm tree/pipe tree/bin/two*; sva-emu allowlist tree | sort >files; mkdir -m 755 tree/DEBIAN;"
      "printf 'Package: p\\nVersion: 1\\nArchitecture: all\\n' >tree/DEBIAN/control;"
      "install /dev/null tree/DEBIAN/postinst");
  for (const std::string packing : {"xz", "zstd", "gzip", "none"}) {
    expect_status(0, "dpkg-deb -Z" + packing + " -b tree p.deb && sva-emu allowlist p.deb -o list");
    EXPECT_EQ(expect_status(0, "grep -v p.deb/ list | sort").out, read("files"));
    EXPECT_CONTAINS(read("list"), "  p.deb/postinst\n");
  }
  expect_refusal("head -c 15000 p.deb >cut.deb; sva-emu allowlist cut.deb", "cut.deb is damaged");
  expect_refusal("echo >text.deb; sva-emu allowlist text.deb", "not a Debian package");
}

TEST_F(AllowlistCommand, RefusesWhatItCannotList) {
  expect_refusal("sva-emu allowlist", "name a folder");
  expect_refusal("sva-emu allowlist missing", "cannot read missing");
  expect_refusal("sva-emu allowlist share", "no file to list");
  expect_refusal("sva-emu allowlist tree --digest md5", "'md5' is not sha1");
  expect_refusal("sva-emu allowlist tree/bin/one -o tree/bin/one", "would be overwritten");
}

TEST_F(AllowlistCommand, ARunRefusesBadOptions) {
  const std::string run = kRun;
  expect_refusal("(cat allowlist; echo oops) | tail -n 2 >list;" + run + "--allowlist list",
                 "list:2:");
  expect_refusal(run + "--allowlist allowlist --digest sha1", "files are measured with sha1");
  expect_refusal(run + "--measure etc", "must begin with /");
  expect_refusal(run + "--ima-key allowlist", "neither a public key nor a certificate");
}

TEST_F(AllowlistCommand, SignaturesAreThoseOfOpenSsl) {
  const std::string run = guest_running("") + "--allowlist list --allowlist-key ";
  expect_status(
      0,
      "for a in ed25519 rsa; do openssl genpkey -algorithm $a -out $a;"
      "openssl pkey -in $a -pubout -out $a.pub; done;"
      "sva-emu allowlist tree -o list --sign ed25519 &&"
      "openssl pkeyutl -verify -rawin -pubin -inkey ed25519.pub -in list -sigfile list.sig");
  expect_refusal(run + "rsa.pub", "list.sig is not a signature");
  expect_refusal(run + "ed25519", "holds a private key");
  expect_refusal("cat allowlist >>list;" + run + "ed25519.pub", "list.sig is not a signature");
  expect_refusal("rm list.sig;" + run + "rsa.pub", "cannot read list.sig");
  expect_status(
      0, "openssl dgst -sha256 -sign rsa -out list.sig list &&" + run + "rsa.pub --no-record");
}

}  // namespace
}  // namespace tools

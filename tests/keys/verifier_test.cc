// A stand-in for a kernel and its loader runs real, signed files past the verifier.
#include "policies/ghost/code/verifier.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>

#include "emulator/input_error.h"
#include "emulator/sha256.h"
#include "guest-images/sva/ghost_abi.h"
#include "tools/keys/signing.h"

namespace tools::keys {
namespace {

using emulator::Bytes;
using emulator::ByteView;
using policies::ghost::AuxiliaryValue;
using policies::ghost::CodeVerifier;
using policies::ghost::Manifest;
using policies::ghost::Objection;
using policies::ghost::TrustedCode;
using sva::kPageSize;
using sva::Virtual;
using testing::HasSubstr;

constexpr std::uint64_t kProgram = 0x5555'0000'0000;
constexpr std::uint64_t kLoader = 0x7f00'0000'0000;
constexpr std::uint64_t kVdso = 0x7fff'0000'0000;
constexpr sva::Key kApplicationKey = {std::byte{7}, std::byte{8}};

struct DirectKeys final : sva::Keys {
  std::optional<sva::ProgramKeys> open(ByteView manifest, ByteView envelope) override {
    return key.open(manifest, envelope);
  }
  std::optional<sva::Key> derive(ByteView purpose) override { return key.policy_key(purpose); }

  MachineKey key{sva::Key{std::byte{1}}};
};

ElfFile built(const std::string& name) {
  return ElfFile("guest-images/programs/built/" + name);
}

class Verifier : public testing::Test {
 protected:
  void sign_program(const SigningOptions& options = {.keys = {kApplicationKey}}) {
    program_ = ElfFile("signed", sign(program_, keys_.key, options).bytes);
  }

  void note(const Objection& objection) {
    if (objection_.empty()) objection_ = objection.value_or("");
  }

  void touch(const ElfFile& file, std::uint64_t bias, bool by_kernel) {
    for (const Elf64_Phdr& load : file.segments(PT_LOAD)) {
      const std::uint64_t skipped = load.p_vaddr % kPageSize;
      for (std::uint64_t at = 0; at < skipped + load.p_memsz; at += kPageSize) {
        const std::uint64_t offset = load.p_offset - skipped + at;
        Bytes page(kPageSize);
        const std::uint64_t end = by_kernel && load.p_memsz > load.p_filesz
                                      ? load.p_offset + load.p_filesz
                                      : file.bytes().size();
        if (at < skipped + load.p_filesz) {
          std::ranges::copy(file.at(offset, std::min(kPageSize, end - offset)), page.begin());
        }
        const std::uint64_t address = bias + load.p_vaddr - skipped + at;
        tamper_(address, page);
        note(process_.page_used(Virtual(address), page, (load.p_flags & PF_X) != 0 && at == 0));
      }
    }
  }

  void load(const ElfFile& library) {
    next_library_ += std::uint64_t{1} << 30;
    const Elf64_Phdr last = library.segments(PT_LOAD).back();
    note(process_.file_read(Virtual(kLoader + loader_.header().e_entry), 0, library.at(0, 832)));
    note(process_.file_mapped({Virtual(next_library_), last.p_vaddr + last.p_memsz}, 0, false));
    touch(library, next_library_, false);
  }

  void start() {
    const Elf64_Ehdr& header = program_.header();
    std::vector<AuxiliaryValue> auxiliary = {{AT_ENTRY, kProgram + header.e_entry},
                                             {AT_PHDR, kProgram + header.e_phoff},
                                             {AT_PHNUM, header.e_phnum},
                                             {AT_BASE, kLoader},
                                             {AT_SYSINFO_EHDR, kVdso}};
    for (const AuxiliaryValue& lie : lies_) {
      std::ranges::find(auxiliary, lie.type, &AuxiliaryValue::type)->value = lie.value;
    }
    auxiliary.insert(auxiliary.end(), repeated_.begin(), repeated_.end());
    note(process_.started(Virtual(kLoader + loader_.header().e_entry), auxiliary));
    touch(loader_, kLoader, true);
    touch(program_, kProgram, true);
    for (const ElfFile& library : libraries_) load(library);
  }

  void present() {
    const Elf64_Shdr section = program_.section(".sva.signature").value();
    for (const auto& words :
         program_.table<std::array<std::uint64_t, 3>>(section.sh_offset, section.sh_size)) {
      note(process_.serve(SVA_GHOST_PRESENT, words).objection);
    }
    note(process_.serve(SVA_GHOST_BEGIN, {}).objection);
  }

  std::optional<sva::Key> key() {
    sva::Key key;
    for (std::uint64_t offset = 0; offset < key.size(); offset += 8) {
      const auto answer = process_.serve(SVA_GHOST_KEY, {offset});
      if (answer.status != SVA_GHOST_OK) return std::nullopt;
      std::memcpy(&key[offset], &answer.value, sizeof answer.value);
    }
    return key;
  }

  void expect_objection(const std::string& part) {
    EXPECT_THAT(objection_, HasSubstr(part));
    EXPECT_EQ(key(), std::nullopt);
  }

  void restart(std::optional<std::uint32_t> pinned = std::nullopt) {
    process_ = CodeVerifier(trusted_, pinned);
    objection_.clear();
  }

  ElfFile program_ = built("ghost-threads");
  ElfFile loader_{"/lib64/ld-linux-x86-64.so.2"};
  std::vector<ElfFile> libraries_ = {ElfFile("/lib/x86_64-linux-gnu/libc.so.6")};
  std::vector<AuxiliaryValue> lies_;
  std::vector<AuxiliaryValue> repeated_;
  std::function<void(std::uint64_t, Bytes&)> tamper_ = [](std::uint64_t, Bytes&) {};
  std::uint64_t next_library_ = 0x7e00'0000'0000;
  DirectKeys keys_;
  Bytes vdso_ = Bytes(kPageSize, std::byte{0xc3});
  TrustedCode trusted_{keys_, vdso_};
  CodeVerifier process_{trusted_};
  std::string objection_;
};

TEST_F(Verifier, ReleasesTheKeyOnlyOnceTheSignatureIsPresented) {
  EXPECT_FALSE(policies::ghost::looks_signed(Virtual(program_.header().e_entry)));
  sign_program();
  EXPECT_TRUE(policies::ghost::looks_signed(Virtual(program_.header().e_entry)));
  start();
  EXPECT_EQ(key(), std::nullopt);
  present();
  EXPECT_EQ(objection_, "");
  EXPECT_EQ(key(), kApplicationKey);
  EXPECT_EQ(process_.serve(SVA_GHOST_KEY, {32}).status, SVA_GHOST_BAD_ARGUMENT);
  EXPECT_EQ(process_.serve(SVA_GHOST_KEY, {28}).status, SVA_GHOST_BAD_ARGUMENT);
}

TEST_F(Verifier, ObjectsToAnyChangedBitOfAnyPage) {
  sign_program();
  std::vector<std::uint64_t> pages;
  tamper_ = [&](std::uint64_t address, Bytes&) {
    if (address >= kLoader || address <= kProgram + program_.header().e_entry) {
      pages.push_back(address);
    }
  };
  start();
  ASSERT_GT(pages.size(), 20U);
  libraries_.clear();
  std::mt19937 random(1);
  for (const std::uint64_t spoiled : pages) {
    restart();
    tamper_ = [&](std::uint64_t address, Bytes& page) {
      if (address == spoiled) page[random() % kPageSize] ^= std::byte{1} << random() % 8;
    };
    start();
    present();
    expect_objection("is not the trusted one");
  }
}

TEST_F(Verifier, ObjectsToALibrarysPageAfterTheKeyWasGiven) {
  sign_program();
  start();
  present();
  ASSERT_EQ(key(), kApplicationKey);
  note(process_.page_used(Virtual(next_library_ + 0x30000), Bytes(kPageSize), true));
  expect_objection("libc.so.6+0x30000");
}

TEST_F(Verifier, ObjectsToAChangedSignature) {
  sign_program();
  const ElfFile good = program_;
  const Elf64_Shdr section = good.section(".sva.signature").value();
  libraries_.clear();
  std::mt19937 random(2);
  for (int round = 0; round < 44; ++round) {
    // The last bytes may be padding, and the envelope comes just before.
    const std::uint64_t size = section.sh_size - 24;
    std::uint64_t at = round % 2 == 0 ? random() % size : size - 1 - random() % 150;
    if (round < 24) at = round;  // all of the header
    Bytes bytes = good.bytes();
    bytes[section.sh_offset + at] ^= std::byte{4};
    program_ = ElfFile("changed", bytes);
    restart();
    start();
    present();
    expect_objection("signature");
  }
}

TEST_F(Verifier, RefusesAnotherMachinesSignature) {
  sign_program();
  keys_.key = MachineKey(sva::Key{std::byte{2}});
  start();
  present();
  expect_objection("not made with this machine's key");
}

TEST_F(Verifier, RefusesAnotherProgramsSignature) {
  sign_program();
  start();
  program_ = built("ghost-services");
  sign_program();
  present();
  expect_objection("ghost-services");
}

TEST_F(Verifier, ObjectsToAFalseAuxiliaryVector) {
  sign_program();
  for (const AuxiliaryValue& lie :
       std::vector<AuxiliaryValue>{{AT_ENTRY, kProgram + program_.header().e_entry + kPageSize},
                                   {AT_PHDR, kProgram + 0x2040},
                                   {AT_PHNUM, 3},
                                   {AT_BASE, kLoader + kPageSize},
                                   {AT_SYSINFO_EHDR, kProgram}}) {
    lies_ = {lie};
    restart();
    start();
    present();
    EXPECT_NE(objection_, "") << lie.type;
    EXPECT_EQ(key(), std::nullopt);
  }
}

TEST_F(Verifier, RunsOnlyTrustedCodeAndTheVdsoAsItWas) {
  sign_program();
  start();
  present();
  const CodeVerifier verified = process_;
  const Bytes other(kPageSize, std::byte{0x90});
  EXPECT_EQ(process_.page_used(Virtual(kVdso), vdso_, true), std::nullopt);
  EXPECT_EQ(process_.page_used(Virtual(0x10000), other, false), std::nullopt);
  EXPECT_EQ(process_.file_mapped({Virtual(0x10000), 100}, 0, false), std::nullopt);
  EXPECT_NE(CodeVerifier(verified).page_used(Virtual(kVdso), other, false), std::nullopt);
  EXPECT_NE(CodeVerifier(verified).page_used(Virtual(0x10000), other, true), std::nullopt);
  EXPECT_NE(CodeVerifier(verified).file_mapped({Virtual(0x10000), 100}, 0, true), std::nullopt);
  EXPECT_NE(CodeVerifier(verified).page_used(Virtual(kProgram), program_.at(0, kPageSize), true),
            std::nullopt);
  EXPECT_EQ(key(), kApplicationKey);
}

TEST_F(Verifier, APreloadMustBeSignedAndASignedOneMustComeFirst) {
  const ElfFile original = program_;
  const ElfFile preload = built("libghost-malloc.so");
  const ElfFile libc = libraries_.front();
  const auto run_with = [&](std::vector<ElfFile> libraries) {
    libraries_ = std::move(libraries);
    restart();
    start();
    present();
  };
  sign_program();
  run_with({preload, libc});
  expect_objection("not among the trusted");

  program_ = original;
  sign_program({.search = {.preloads = {preload.path()}}, .keys = {kApplicationKey}});
  run_with({preload, libc});
  EXPECT_EQ(key(), kApplicationKey);
  run_with({libc});
  expect_objection("libghost-malloc.so was not preloaded");
  run_with({libc, preload});
  expect_objection("libghost-malloc.so was not preloaded");
  run_with({});
  expect_objection("libghost-malloc.so was not preloaded");
  run_with({preload});
  note(process_.unmapped({Virtual(next_library_), 1U << 30}));
  expect_objection("libghost-malloc.so was unloaded");
}

TEST_F(Verifier, ALibraryMayGoAndItsPlaceBeUsedAgain) {
  sign_program();
  start();
  present();
  process_.unmapped({Virtual(next_library_), 1U << 30});
  EXPECT_EQ(process_.page_used(Virtual(next_library_), Bytes(kPageSize), false), std::nullopt);
  load(libraries_.front());
  EXPECT_EQ(objection_, "");
  next_library_ -= std::uint64_t{1} << 30;
  load(libraries_.front());
  expect_objection("was mapped over");
}

TEST_F(Verifier, APinnedProgramHasAKeyOfItsOwnAndIsJudgedAtOnce) {
  std::vector<std::optional<sva::Key>> keys;
  for (const char* name : {"ghost-threads", "ghost-services", "ghost-threads"}) {
    program_ = built(name);
    restart(trusted_.add_pinned(pin(program_.path())));
    start();
    keys.push_back(key());
  }
  EXPECT_TRUE(keys[0] && keys[1] && keys[0] != keys[1] && keys[0] == keys[2]);
  restart(trusted_.add_pinned(pin(built("ghost-services").path())));
  start();
  expect_objection("ghost-services");
}

TEST_F(Verifier, ObjectsToARepeatedAuxiliaryEntry) {
  sign_program();
  repeated_ = {{AT_PHDR, kProgram + 0x2040}};
  start();
  present();
  expect_objection("an entry twice");
}

TEST_F(Verifier, NewMemoryMustNotLieOnTrustedCode) {
  sign_program();
  for (const std::uint64_t place : {kProgram + kPageSize, kLoader - kPageSize, kVdso}) {
    restart();
    start();
    note(process_.given({Virtual(place), 2 * kPageSize}));
    present();
    expect_objection("new memory lies on");
  }
}

TEST_F(Verifier, AFloodBeforeTheEntryDoesNotTurnVerificationOff) {
  sign_program();
  start();
  for (int i = 0; i < 40'000; ++i) note(process_.given({Virtual(kPageSize), kPageSize}));
  present();
  expect_objection("no signature that could be checked");
}

TEST_F(Verifier, APinnedSignatureDecidesTheKeyFromTheStart) {
  const ElfFile original = program_;
  sign_program();
  restart(trusted_.add_pinned(signature_in(program_).value().stored()));
  program_ = original;
  sign_program({.keys = {random_key()}});
  start();
  EXPECT_EQ(key(), kApplicationKey);
  present();
  EXPECT_EQ(key(), kApplicationKey);
}

// Users' stored data depends on these. The two keys were worked out apart, by RFC 5869.
TEST_F(Verifier, LastingKeysAndEnvelopesNeverChange) {
  using emulator::Sha256;
  EXPECT_EQ(Sha256::of(keys_.key.application_key("mail")),
            "689470e3128994dbd2c5ad8f36a24274b2e01d76d3f92e88f692dc1b913d2636");
  const Bytes manifest = describe(program_, LibrarySearch()).stored();
  const policies::ghost::Signature pinned = {.magic = policies::ghost::Signature::kPinned,
                                             .manifest = manifest,
                                             .envelope = kApplicationKey};
  EXPECT_EQ(Sha256::of(trusted_.keys_of(trusted_.add_pinned(pinned.stored())).value().application),
            "01178e66e2edee04c99d89130ca64bacd9583bf90b8a3c9b28a45ea586752d13");
  EXPECT_EQ(Sha256::of(keys_.key.envelope(kApplicationKey, {kApplicationKey})),
            "e32b97eafd0855b8600da5e66f3d14848915f882bc2b9ed7e4918982bc85bbfc");
}

TEST_F(Verifier, TheCodeStreamUndoesEncryptionForAVerifiedProcess) {
  const ElfFile original = program_;
  sign_program({.keys = {kApplicationKey, random_key()}, .encrypt = true});
  const Elf64_Shdr text = original.section(".text").value();
  const auto plain = original.table<std::uint64_t>(text.sh_offset, text.sh_size);
  auto hidden = program_.table<std::uint64_t>(text.sh_offset, text.sh_size);
  start();
  EXPECT_EQ(process_.serve(SVA_GHOST_CODE_STREAM, {text.sh_addr}).status, SVA_GHOST_NO_KEY);
  present();
  for (std::size_t i = 0; i < hidden.size(); ++i) {
    EXPECT_NE(hidden[i], plain[i]);
    hidden[i] ^= process_.serve(SVA_GHOST_CODE_STREAM, {text.sh_addr + 8 * i}).value;
  }
  EXPECT_EQ(hidden, plain);
}

TEST_F(Verifier, ItsStateCanBeSavedBeforeAndAfterTheSignature) {
  struct Tape final : sva::StateVisitor {
    bool loading() const override { return position.has_value(); }
    void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
      if (!position) return emulator::append(saved, data);
      std::ranges::copy(ByteView(saved).subspan(*position, data.size()), data.begin());
      *position += data.size();
    }
    Bytes saved;
    std::optional<std::size_t> position;
  };
  const auto save_and_load = [&] {
    Tape tape;
    trusted_.visit(tape);
    process_.visit(tape);
    restart();
    tape.position = 0;
    trusted_.visit(tape);
    process_.visit(tape);
  };
  sign_program();
  start();
  save_and_load();
  present();
  save_and_load();
  EXPECT_EQ(key(), kApplicationKey);
  note(process_.page_used(Virtual(next_library_), Bytes(kPageSize), false));
  save_and_load();
  EXPECT_EQ(key(), std::nullopt);
}

TEST(Manifests, AnyBytesAreSafeToParse) {
  const Manifest manifest = {
      {describe(built("ghost-threads"), policies::ghost::TrustedFile::Role{})}};
  const Bytes stored = manifest.stored();
  EXPECT_EQ(Manifest::parse(stored), manifest);
  std::mt19937 random(3);
  for (std::size_t size = 0; size < stored.size(); ++size) {
    EXPECT_EQ(Manifest::parse(ByteView(stored).first(size)), std::nullopt);
    Bytes changed = stored;
    changed[size] ^= std::byte(1 + random() % 255);
    if (const auto parsed = Manifest::parse(changed)) EXPECT_EQ(parsed->stored(), changed);
  }
}

TEST(Signing, ADamagedFileIsSignedOrRefused) {
  const ElfFile good = built("ghost-threads");
  const MachineKey key(random_key());
  std::mt19937 random(4);
  unsigned refused = 0;
  for (int round = 0; round < 200; ++round) {
    Bytes bytes = good.bytes();
    for (int i = 0; i < 4; ++i) {
      bytes[i % 2 == 0 ? random() % 800 : bytes.size() - 1 - random() % 1800] = std::byte(random());
    }
    try {
      const SignedProgram result = sign(ElfFile("damaged", bytes), key, {.encrypt = true});
      EXPECT_EQ(Manifest::parse(result.manifest.stored()), result.manifest);
    } catch (const emulator::InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 20U);
}

}  // namespace
}  // namespace tools::keys

#include <endian.h>
#include <fmt/core.h>

#include "tests/emulator/disks/workshop.h"

namespace emulator {
namespace {

using testing::HasSubstr;

class Formats : public Workshop {};

TEST_F(Formats, NameDoesNotMatter) {
  shell("cp raw a.qcow2.xz && qemu-img convert -O qcow2 raw b.iso");
  EXPECT_TRUE(reads_as("a.qcow2.xz", original));
  EXPECT_TRUE(reads_as("b.iso", original));
  EXPECT_FALSE(open("b.iso")->is_iso());
}

TEST_F(Formats, RawIsPaddedToASector) {
  Bytes bytes = noise(700);
  put("odd", bytes);
  bytes.resize(1024);
  EXPECT_TRUE(reads_as("odd", bytes));
}

TEST_F(Formats, WhatIsNoImageIsRefused) {
  shell("touch empty && mkdir folder && mkfifo pipe && xz -k empty");
  EXPECT_THAT(refusal("missing"), HasSubstr("does not exist"));
  EXPECT_THAT(refusal("empty"), HasSubstr("is empty"));
  EXPECT_THAT(refusal("empty.xz"), HasSubstr("is empty"));
  EXPECT_THAT(refusal("folder"), HasSubstr("is a directory"));
  EXPECT_THAT(refusal("pipe"), HasSubstr("is not a regular file"));
  shell("tar cf a.tar raw && gzip -k a.tar && gzip <a.tar.gz >twice");
  EXPECT_THAT(refusal("a.tar"), HasSubstr("is a tar archive"));
  EXPECT_THAT(refusal("a.tar.gz"), HasSubstr("is a tar archive"));
  EXPECT_THAT(refusal("twice"), HasSubstr("is compressed twice"));
}

TEST_F(Formats, IsoIsKnownInAnyFormat) {
  shell("mkdir files && cp raw files && xorriso -report_about SORRY -as mkisofs -o cd files 2>&1");
  shell("zstd -q cd && qemu-img convert -O qcow2 cd cd.qcow2");
  for (const char* name : {"cd", "cd.zst", "cd.qcow2"}) {
    EXPECT_TRUE(open(name)->is_iso()) << name;
    EXPECT_TRUE(reads_as(name, get("cd"))) << name;
  }
  options.write_through = true;
  EXPECT_THAT(refusal("cd"), HasSubstr("is an ISO, and --write-through needs"));
  options.write_through = false;
  std::filesystem::resize_file("cd", kSize / 2);
  EXPECT_THAT(refusal("cd"), HasSubstr("is truncated"));
}

TEST_F(Formats, PartitionTablesShowThatRawIsTruncated) {
  const auto partition = [](std::uint32_t type, std::uint32_t first, std::uint32_t count) {
    patch("raw", 446, Bytes(64));
    patch("raw", 446, bytes_of(std::array<std::uint32_t, 4>{0x80, type, first, count}));
    patch("raw", 510, bytes_of(std::uint16_t{0xaa55}));
  };
  partition(0x83, 1, kSize / 512 - 1);
  EXPECT_NO_THROW(open("raw"));
  partition(0x83, 1, kSize / 512);
  EXPECT_THAT(refusal("raw"), HasSubstr("but its partition table needs"));
  partition(0xa5, 0, 50'000);
  EXPECT_NO_THROW(open("raw"));

  partition(0xee, 1, 0xffffffff);
  patch("raw", 512, text_bytes("EFI PART"));
  patch("raw", 512 + 32, bytes_of(std::uint64_t{kSize / 512 - 1}));
  EXPECT_NO_THROW(open("raw"));
  std::filesystem::resize_file("raw", kSize - 512);
  EXPECT_THAT(refusal("raw"), HasSubstr("but its GPT needs"));
}

TEST_F(Formats, ForeignOnesAreRefusedWithACommandThatWorks) {
  const auto follow_advice = [&](const std::string& name, const std::string& format) {
    const std::string message = refusal(name);
    ASSERT_THAT(message, HasSubstr("is in the " + format + " format"));
    shell(message.substr(message.find("qemu-img")));
    Bytes converted = contents(*open(name + ".qcow2"));
    converted.resize(kSize);  // some formats round the size up
    EXPECT_TRUE(converted == original) << format;
  };
  for (const auto& [arguments, format] : std::initializer_list<std::pair<const char*, const char*>>{
           {"vmdk", "VMDK"},
           {"vmdk -o subformat=streamOptimized", "VMDK"},
           {"vmdk -o subformat=monolithicFlat", "VMDK"},
           {"vpc", "VHD"},
           {"vpc -o subformat=fixed", "VHD"},
           {"vhdx", "VHDX"},
           {"qed", "QED"},
           {"qcow", "qcow version 1"},
           {"vdi", "VDI"}}) {
    shell(fmt::format("rm -f it* && qemu-img convert -O {} raw \"it's a disk\"", arguments));
    follow_advice("it's a disk", format);
  }
  shell("gzip <\"it's a disk\" >wrapped");
  follow_advice("wrapped", "VDI");
}

class Qcow2 : public Workshop {
 protected:
  static std::uint64_t number_at(const std::string& name, std::uint64_t offset) {
    return be64toh(*read_at<std::uint64_t>(get(name), offset));
  }
  static std::uint64_t first_l2_table(const std::string& name) {
    return number_at(name, number_at(name, 40)) << 8 >> 8;
  }

  // What is said of a copy of the file "good" with one field changed.
  template <typename Field>
  std::string refusal_with(std::uint64_t offset, Field big_endian) {
    put("bad", get("good"));
    patch("bad", offset, bytes_of(big_endian));
    return refusal("bad");
  }
};

TEST_F(Qcow2, EveryVariantReadsAsTheOriginal) {
  for (const char* arguments :
       {"", "-o compat=0.10", "-o cluster_size=512", "-o cluster_size=2M", "-c",
        "-c -o compat=0.10", "-c -o cluster_size=512", "-c -o cluster_size=2M",
        "-c -o compression_type=zstd", "-c -o compression_type=zstd,cluster_size=1024",
        "-c -o compression_type=zstd,cluster_size=2M", "-o preallocation=metadata",
        "-o lazy_refcounts=on,refcount_bits=1"}) {
    shell(fmt::format("qemu-img convert -O qcow2 {} raw image", arguments));
    EXPECT_TRUE(reads_as("image", original)) << arguments;
  }
}

TEST_F(Qcow2, SnapshotsAreIgnored) {
  shell("qemu-img convert -O qcow2 raw image && qemu-img snapshot -c before image");
  shell("qemu-io -c 'write -P 7 1000 5000' image");
  std::fill_n(&original[1000], 5000, std::byte{7});
  EXPECT_TRUE(reads_as("image", original));
}

TEST_F(Qcow2, LargeDiskIsReadAndWrittenAtItsEnd) {
  shell("qemu-img create -f qcow2 image 8T && qemu-io -c 'write -P 7 5T 512' image");
  const auto disk = open("image");
  ASSERT_EQ(disk->size(), std::uint64_t{8} << 40);
  Bytes sector(512);
  ASSERT_TRUE(disk->read(std::uint64_t{5} << 40, sector));
  EXPECT_EQ(sector, Bytes(512, std::byte{7}));
  const Bytes data = noise(512);
  ASSERT_TRUE(disk->write(disk->size() - 512, data));
  ASSERT_TRUE(disk->read(disk->size() - 512, sector));
  EXPECT_EQ(sector, data);
}

TEST_F(Qcow2, UnsupportedFeaturesAreNamed) {
  shell("qemu-img create -f qcow2 -o data_file=data external 1M");
  EXPECT_THAT(refusal("external"), HasSubstr("uses an external data file"));
  shell("qemu-img create -f qcow2 -o extended_l2=on extended 1M");
  EXPECT_THAT(refusal("extended"), HasSubstr("uses the extended L2 format"));
  shell(
      "qemu-img create -f qcow2 --object secret,id=key,data=test "
      "-o encrypt.format=aes,encrypt.key-secret=key encrypted 1M");
  EXPECT_THAT(refusal("encrypted"), HasSubstr("uses encryption"));

  shell("qemu-img convert -O qcow2 raw good");
  EXPECT_THAT(refusal_with(4, htobe32(4)), HasSubstr("uses qcow2 version 4"));
  EXPECT_THAT(refusal_with(72, htobe64(2)), HasSubstr("is marked as corrupt"));
  EXPECT_THAT(refusal_with(104, std::uint8_t{2}), HasSubstr("uses qcow2 compression type 2"));
  patch("good", as_text(get("good")).find("dirty bit") - 1, text_bytes("\x09new\x1b[2J!!"));
  EXPECT_THAT(refusal_with(72, htobe64(1 << 9)), HasSubstr("feature 9 (new\\x1b[2J!!)"));
  patch("good", 72, bytes_of(htobe64(1)));  // left dirty by a crash
  EXPECT_TRUE(reads_as("good", original));
}

TEST_F(Qcow2, DamageIsFoundAtOpen) {
  shell("qemu-img convert -O qcow2 raw good");
  const std::uint64_t l1 = number_at("good", 40);
  const std::uint64_t l2 = first_l2_table("good");
  const std::uint64_t far = htobe64(std::uint64_t{1} << 40);
  EXPECT_THAT(refusal_with(8, far), HasSubstr("name of its backing file"));
  EXPECT_THAT(refusal_with(20, htobe32(64)), HasSubstr("cluster size"));
  EXPECT_THAT(refusal_with(24, ~std::uint64_t{0}), HasSubstr("more than 8 TiB"));
  EXPECT_THAT(refusal_with(24, far), HasSubstr("does not cover the disk"));
  EXPECT_THAT(refusal_with(40, htobe64(l1 + 8)), HasSubstr("L1 table is misplaced"));
  EXPECT_THAT(refusal_with(40, far), HasSubstr("L1 table lies beyond the end"));
  EXPECT_THAT(refusal_with(100, htobe32(8)), HasSubstr("impossible size"));
  EXPECT_THAT(refusal_with(104, std::uint8_t{1}), HasSubstr("disagrees with itself"));
  EXPECT_THAT(refusal_with(116, ~std::uint32_t{0}), HasSubstr("extension is too long"));
  EXPECT_THAT(refusal_with(l1, htobe64(l2 + 512)), HasSubstr("L1 table has a malformed entry"));
  EXPECT_THAT(refusal_with(l1, far), HasSubstr("L2 table lies beyond the end"));
  EXPECT_THAT(refusal_with(l2, htobe64(l2 + 512)), HasSubstr("entry for byte 0 of the disk"));
  EXPECT_THAT(refusal_with(l2 + 8, far), HasSubstr("byte 65536 of the disk lies beyond the end"));
}

TEST_F(Qcow2, TruncatedImageIsRefusedOrWhole) {
  for (const char* arguments : {"", "-c", "-c -o compression_type=zstd"}) {
    shell(fmt::format("qemu-img convert -O qcow2 {} raw image", arguments));
    const std::uint64_t whole = std::filesystem::file_size("image");
    int refused = 0;
    for (std::uint64_t cut = 1; cut < whole - 8; cut += cut / 4 + 1) {
      std::filesystem::resize_file("image", whole - cut);
      if (const std::string message = refusal("image"); message == "it was opened") {
        EXPECT_TRUE(reads_as("image", original)) << arguments << " less " << cut;
      } else {
        EXPECT_THAT(message, HasSubstr("is truncated"));
        ++refused;
      }
    }
    EXPECT_GT(refused, 5);
  }
}

TEST_F(Qcow2, DamagedClusterFailsAloneAndIsReportedOnce) {
  put("text", Bytes(1 << 17, std::byte{'a'}));
  shell("qemu-img convert -O qcow2 -c text image");
  patch("image", number_at("image", first_l2_table("image")) << 16 >> 16, text_bytes("\xff\xff"));
  std::vector<std::string> reports;
  options.on_failure = [&](const std::string& report) { reports.push_back(report); };
  // The first cluster is read at open, for the ISO signature.
  EXPECT_THAT(refusal("image"), HasSubstr("cluster at byte 0 of the disk does not unpack"));

  shell("rm image && qemu-img convert -O qcow2 -c text image");
  const std::uint64_t second = number_at("image", first_l2_table("image") + 8) << 16 >> 16;
  patch("image", second, text_bytes("\xff\xff"));
  const auto disk = open("image");
  Bytes sector(512);
  EXPECT_FALSE(disk->read(1 << 16, sector));
  EXPECT_FALSE(disk->write(1 << 16, sector));
  EXPECT_TRUE(disk->read(0, sector));
  EXPECT_EQ(sector, Bytes(512, std::byte{'a'}));
  EXPECT_THAT(reports, testing::ElementsAre(HasSubstr("at byte 65536 of the disk")));
}

class Backing : public Workshop {
 protected:
  // Without looking at the backing file.
  static void create(const std::string& name, const std::string& backing,
                     const std::string& format = "raw") {
    shell(fmt::format("qemu-img create -f qcow2 -u -b '{}' -F {} {} {}", backing, format, name,
                      kSize));
  }
};

TEST_F(Backing, ChainReadsAsQemuReadsIt) {
  shell("qemu-img create -f qcow2 -o compat=0.10,cluster_size=4096 -b raw -F raw middle 1536K");
  shell("qemu-io -c 'write -P 1 5000 70000' -c 'write -c -P 2 400K 4K' middle");
  shell("qemu-img create -f qcow2 -b middle -F qcow2 top 2M");
  shell("qemu-io -c 'write -P 3 64K 128K' -c 'write -z 0 128K' -c 'write -c -P 4 512K 64K' top");
  shell("qemu-img convert -O raw top expected");
  EXPECT_TRUE(reads_as("top", get("expected")));

  // The name is relative to the wrapped file, not to its unpacked copy.
  shell("xz -0 top && gzip middle && mv middle.gz middle");
  EXPECT_TRUE(reads_as("top.xz", get("expected")));
}

TEST_F(Backing, StatedFormatIsBelieved) {
  shell("qemu-img convert -O qcow2 raw inner");
  create("top", "inner", "raw");
  Bytes expected = get("inner");
  expected.resize(kSize);
  EXPECT_TRUE(reads_as("top", expected));
  create("top", "raw", "qcow2");
  EXPECT_THAT(refusal("top"), HasSubstr("is not in the qcow2 format"));

  create("top", "inner", "raw");
  patch("top", as_text(get("top")).find("\xe2\x79\x2a\xca"), text_bytes("none"));
  EXPECT_TRUE(reads_as("top", original));
}

TEST_F(Backing, MissingFileIsNamedHarmlessly) {
  create("top", "gone\x1b[2J");
  EXPECT_THAT(refusal("top"), HasSubstr("/gone\\x1b[2J, which cannot be found"));
}

TEST_F(Backing, LoopsAndLongChainsAreCaught) {
  create("a", "b", "qcow2");
  create("b", "link", "qcow2");
  shell("ln a link");
  EXPECT_THAT(refusal("a"), HasSubstr("in a loop"));
  shell("gzip b && mv b.gz b");
  EXPECT_THAT(refusal("b"), HasSubstr("in a loop"));

  shell("qemu-img convert -O qcow2 raw layer10");
  create("pattern", "layerNN", "qcow2");
  const Bytes pattern = get("pattern");
  for (int layer = 11; layer <= 42; ++layer) {
    const std::string name = fmt::format("layer{}", layer);
    put(name, pattern);
    patch(name, as_text(pattern).find("NN"), text_bytes(std::to_string(layer - 1)));
  }
  EXPECT_TRUE(reads_as("layer41", original));
  EXPECT_THAT(refusal("layer42"), HasSubstr("more than 32 images"));
}

TEST_F(Backing, OutsideTheFolderNeedsConsent) {
  shell("mkdir -p in/below in/.hidden inner && ln -s ../raw in/link && ln -s .. in/up");
  shell("ln raw in/below/raw && ln raw in/.hidden/raw && ln raw inner/raw");
  for (const std::string& name :
       std::initializer_list<std::string>{"../raw", folder / "raw", "link", "up/raw",
                                          "below/../../raw", "../inner/raw", ".hidden/raw"}) {
    create("in/top", name);
    options.allow_outside_backing = false;
    EXPECT_THAT(refusal("in/top"), HasSubstr("add --allow-outside-backing")) << name;
    options.allow_outside_backing = true;
    EXPECT_TRUE(reads_as("in/top", original)) << name;
  }

  options.allow_outside_backing = false;
  for (const std::string& name : std::initializer_list<std::string>{"below/raw", "../in/below/raw",
                                                                    folder / "in/below/raw"}) {
    create("in/top", name);
    EXPECT_TRUE(reads_as("in/top", original)) << name;
  }
  create("in/middle", "../raw");
  create("in/top", "middle", "qcow2");
  EXPECT_THAT(refusal("in/top"), HasSubstr("outside its own folder"));
  // A link to an image does not widen its folder.
  shell("ln -s in/middle shortcut");
  EXPECT_THAT(refusal("shortcut"), HasSubstr("outside its own folder"));
}

}  // namespace
}  // namespace emulator

#include "emulator/state/snapshot_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "emulator/compression.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "SVA-SNAPSHOT";
constexpr std::uint32_t kFormat = 1;
constexpr std::uint64_t kBlank = std::uint64_t{1} << 63;  // in a page's number
constexpr std::size_t kRecordOfPages = std::size_t{1} << 20;
constexpr std::size_t kLargestRecord = std::size_t{4} << 30;

std::string title_of(const fs::path& file) {
  return "the snapshot " + file.string();
}

bool has_magic(const HostFile& file) {
  return as_text(file.read_up_to(0, kMagic.size())) == kMagic;
}

class Writer {
 public:
  explicit Writer(HostFile& file) : file_(file) {
    add(text_bytes(kMagic));
    add(bytes_of(kFormat));
  }

  void add_record(ByteView contents) {
    if (contents.size() > kLargestRecord) {
      file_.refuse("cannot hold so many files");
    }
    const Bytes frame = compress(contents);
    add(bytes_of(std::uint64_t{frame.size()}));
    add(frame);
  }

  void add_pages(PagedState& pages, PagedState::Epoch since) {
    Bytes record;
    for (const std::uint64_t number : pages.take_changes(since)) {
      const ByteView contents = pages.page(number);
      append(record, bytes_of(contents.empty() ? number | kBlank : number));
      append(record, contents);
      if (record.size() >= kRecordOfPages) {
        add_record(record);
        record.clear();
      }
    }
    if (!record.empty()) {
      add_record(record);
    }
    add_record({});
  }

 private:
  void add(ByteView data) {
    file_.write(size_, data);
    size_ += data.size();
  }

  HostFile& file_;
  std::uint64_t size_ = 0;
};

// False if the record is malformed.
bool set_pages(ByteView record, PagedState& pages) {
  for (std::uint64_t at = 0; at < record.size();) {
    const auto entry = read_at<std::uint64_t>(record, at);
    if (!entry || (*entry & ~kBlank) >= pages.page_count()) {
      return false;
    }
    at += sizeof *entry;
    const auto contents = slice(record, at, (*entry & kBlank) != 0 ? 0 : cpu::kPageSize);
    if (!contents) {
      return false;
    }
    pages.set_page(*entry & ~kBlank, *contents);
    at += contents->size();
  }
  return true;
}

}  // namespace

PageMarks mark_pages(const Sections& sections) {
  PageMarks marks;
  for (const Sections::Section& section : sections.all()) {
    if (section.pages != nullptr) {
      section.pages->take_changes(marks[section.name]);
    }
  }
  return marks;
}

void require_place_for_snapshot(const fs::path& file) {
  if (access(fs::absolute(file).parent_path().c_str(), W_OK) != 0) {
    throw InputError(fmt::format("{} cannot be written: {}", title_of(file),
                                 std::generic_category().message(errno)));
  }
  if (std::error_code unreadable; fs::exists(file, unreadable)) {
    const HostFile old(file.string(), file, O_RDONLY);
    if (old.size() != 0 && !has_magic(old)) {
      old.refuse("is not a snapshot, so it is not overwritten");
    }
  }
}

void write_snapshot(const fs::path& file, ByteView description, const Sections& sections,
                    PageMarks since) {
  require_place_for_snapshot(file);
  HostFile partial(title_of(file), fmt::format("{}.{}.partial", file.string(), getpid()),
                   O_WRONLY | O_CREAT | O_EXCL);
  std::error_code error;
  try {
    Writer writer(partial);
    writer.add_record(description);
    writer.add_record(sections.save(Sections::Pages::kLeftOut));
    for (const Sections::Section& section : sections.all()) {
      if (section.pages != nullptr) {
        writer.add_record(text_bytes(section.name));
        writer.add_pages(*section.pages, since[section.name]);
      }
    }
    if (fs::rename(partial.path(), file, error); error) {
      partial.refuse("cannot be written: " + error.message());
    }
  } catch (...) {
    fs::remove(partial.path(), error);
    throw;
  }
}

SnapshotReader::SnapshotReader(const fs::path& file)
    : file_(title_of(file), file, O_RDONLY), offset_(kMagic.size() + sizeof kFormat) {
  const auto format = read_at<std::uint32_t>(file_.read_up_to(0, offset_), kMagic.size());
  if (!format || !has_magic(file_)) {
    throw InputError(file.string() + " is not an sva-emu snapshot");
  }
  if (*format != kFormat) {
    file_.refuse(fmt::format("is from another version of sva-emu (format {}; this one knows {})",
                             *format, kFormat));
  }
  description_ = next_record();
}

Bytes SnapshotReader::next_record() {
  const auto size = read_at<std::uint64_t>(file_.read_up_to(offset_, sizeof(std::uint64_t)), 0);
  if (!size || !file_.contains(offset_ + sizeof *size, *size)) {
    file_.refuse("is truncated or damaged");
  }
  auto record = decompress(file_.read_up_to(offset_ + sizeof *size, *size), kLargestRecord);
  if (!record) {
    file_.refuse("is damaged");
  }
  offset_ += sizeof *size + *size;
  return std::move(*record);
}

Bytes SnapshotReader::load_pages(const Sections& sections) {
  Bytes fields = next_record();
  try {
    sections.require_fit(fields, Sections::Pages::kLeftOut);
  } catch (const InputError& misfit) {
    file_.refuse(fmt::format("does not fit: {}", misfit.what()));
  }
  take_pages(sections);
  return fields;
}

void SnapshotReader::take_pages(const Sections& sections) {
  for (const Sections::Section& section : sections.all()) {
    if (section.pages == nullptr) {
      continue;
    }
    if (as_text(next_record()) != section.name) {
      file_.refuse(fmt::format("has no pages for the {}", section.name));
    }
    for (Bytes record = next_record(); !record.empty(); record = next_record()) {
      if (!set_pages(record, *section.pages)) {
        file_.refuse("is damaged");
      }
    }
  }
}

}  // namespace emulator

#include "tools/keys/describe.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <string>

#include "sva/policy.h"
#include "tools/text.h"

namespace tools::keys {
namespace {

namespace fs = std::filesystem;
using policies::ghost::Digest;
using policies::ghost::Manifest;
using policies::ghost::Segment;
using policies::ghost::TrustedFile;
using Role = TrustedFile::Role;
using sva::kPageSize;

// More than glibc's loader reads at first.
constexpr std::uint64_t kLeastHead = 1024;
constexpr std::uint64_t kHighestAddress = std::uint64_t{1} << 47U;

constexpr std::array kLibraryFolders = {
    "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu", "lib64", "usr/lib64", "lib", "usr/lib",
    "usr/local/lib"};

// Of a page of the file, with [cleared_from, cleared_to) of it zeroed.
Digest digest_of_page(const ElfFile& file, std::uint64_t offset, std::uint64_t cleared_from = 0,
                      std::uint64_t cleared_to = 0) {
  std::array<std::byte, kPageSize> page = {};
  std::ranges::copy(file.at(offset, std::min(kPageSize, file.bytes().size() - offset)),
                    page.begin());
  std::fill(page.begin() + cleared_from, page.begin() + cleared_to, std::byte{});
  return policies::ghost::sha256(page);
}

Segment describe(const ElfFile& file, const Elf64_Phdr& load, Role role) {
  file.at(load.p_offset, load.p_filesz);
  if (load.p_filesz > load.p_memsz || std::max(load.p_vaddr, load.p_memsz) > kHighestAddress ||
      load.p_vaddr % kPageSize != load.p_offset % kPageSize) {
    file.refuse("has a segment that cannot be loaded");
  }
  Segment segment = {.address = load.p_vaddr,
                     .offset = load.p_offset,
                     .file_size = load.p_filesz,
                     .memory_size = load.p_memsz,
                     .flags = load.p_flags};
  if (segment.file_size == 0) return segment;
  const std::uint64_t first = load.p_offset - load.p_offset % kPageSize;
  for (std::uint64_t i = 0; i < segment.file_pages(); ++i) {
    segment.pages.push_back(digest_of_page(file, first + i * kPageSize));
  }
  segment.other_last_page = segment.pages.back();
  // A library's zeros are written by the process itself, after it has found the file's page.
  if (role >= Role::kPreload || (load.p_flags & PF_W) == 0) return segment;

  const std::uint64_t last = first + (segment.file_pages() - 1) * kPageSize;
  const std::uint64_t file_end = load.p_offset + load.p_filesz - last;
  // An interpreter allocates from the rest of its last page, and takes that to be clear.
  const std::uint64_t zeros_end = role == Role::kInterpreter
                                      ? kPageSize
                                      : std::min(kPageSize, load.p_offset + load.p_memsz - last);
  segment.pages.back() = digest_of_page(file, last, file_end, kPageSize);
  segment.other_last_page = digest_of_page(file, last, file_end, zeros_end);
  return segment;
}

// Follows links as the guest would, so that an absolute one stays under `root`.
fs::path resolve(const fs::path& root, const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path done;
  std::deque<fs::path> parts(path.begin(), path.end());
  for (int links = 0; !parts.empty() && links <= kMostLinks;) {
    const fs::path part = parts.front();
    parts.pop_front();
    std::error_code no_link;
    if (part == "/" || part == "..") {
      done = part == "/" ? fs::path() : done.parent_path();
    } else if (const fs::path target = fs::read_symlink(root / done / part, no_link); !no_link) {
      parts.insert(parts.begin(), target.begin(), target.end());
      ++links;
    } else if (part != ".") {
      done /= part;
    }
  }
  return parts.empty() ? root / done : fs::path();
}

fs::path root_of(const ElfFile& program, const std::string& interpreter) {
  fs::path root = fs::absolute(program.path()).lexically_normal().parent_path();
  while (root.has_relative_path() && !ElfFile::is_for_x86_64(resolve(root, interpreter))) {
    root = root.parent_path();
  }
  return root;
}

fs::path find_library(const fs::path& root, const ElfFile& user, const ElfFile& program,
                      const std::string& name) {
  std::vector<fs::path> candidates;
  if (name.find('/') != std::string::npos) candidates.push_back(resolve(root, name));
  for (const auto& [file, tag] :
       {std::pair{&user, DT_RPATH}, {&program, DT_RPATH}, {&user, DT_RUNPATH}}) {
    for (const std::string& folder : split(join(file->dynamic_strings(tag), ":"), ':')) {
      if (folder.starts_with('/')) candidates.push_back(resolve(root, fs::path(folder) / name));
      for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
        if (!folder.starts_with(origin)) continue;
        const std::string here = fs::absolute(file->path()).parent_path();
        candidates.push_back(fs::path(here + folder.substr(origin.size())) / name);
      }
    }
  }
  for (const fs::path folder : kLibraryFolders) candidates.push_back(resolve(root, folder / name));
  candidates.push_back(program.path().parent_path() / name);
  const auto found = std::ranges::find_if(candidates, ElfFile::is_for_x86_64);
  if (found == candidates.end()) {
    user.refuse(fmt::format("needs {}, which is neither beside the program nor under {}", name,
                            root.string()));
  }
  return *found;
}

}  // namespace

TrustedFile describe(const ElfFile& file, Role role) {
  TrustedFile image = {.role = role, .name = file.path().filename()};
  std::uint64_t head =
      std::max(kLeastHead, file.header().e_phoff + file.segments().size() * sizeof(Elf64_Phdr));
  for (const Elf64_Phdr& note : file.segments(PT_NOTE)) {
    if (note.p_offset < kPageSize) head = std::max(head, note.p_offset + note.p_filesz);
  }
  emulator::append(image.head, file.at(0, std::min<std::uint64_t>(head, file.bytes().size())));
  for (const Elf64_Phdr& load : file.segments(PT_LOAD)) {
    Segment segment = describe(file, load, role);
    if (!image.segments.empty() && segment.first_page() < image.segments.back().end_page()) {
      file.refuse("has segments that share a page or are out of order");
    }
    image.segments.push_back(std::move(segment));
  }
  if (image.segments.empty()) file.refuse("has nothing to load");
  return image;
}

Manifest describe(const ElfFile& program, const LibrarySearch& search) {
  if (program.header().e_entry == 0) program.refuse("is a library, not a program");
  Manifest manifest = {{describe(program, Role::kProgram)}};
  const std::optional<std::string> interpreter = program.interpreter();
  if (!interpreter) {
    if (search.preloads.empty() && search.libraries.empty()) return manifest;
    program.refuse("is static, so it takes no libraries");
  }

  const fs::path root = search.root.empty() ? root_of(program, *interpreter) : search.root;
  std::deque<ElfFile> files = {program};
  std::set<std::string> names;
  const auto add = [&](const fs::path& path, Role role) {
    const ElfFile& file = files.emplace_back(path);
    manifest.images.push_back(describe(file, role));
    names.insert(path.filename());
    for (const std::string& name : file.dynamic_strings(DT_SONAME)) names.insert(name);
  };
  if (!ElfFile::is_for_x86_64(resolve(root, *interpreter))) {
    program.refuse(fmt::format("needs {}, which is not under {}", *interpreter, root.string()));
  }
  add(resolve(root, *interpreter), Role::kInterpreter);
  for (const fs::path& path : search.preloads) add(path, Role::kPreload);
  for (const fs::path& path : search.libraries) add(path, Role::kLibrary);
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (const std::string& name : files[i].dynamic_strings(DT_NEEDED)) {
      if (names.insert(name).second) {
        add(find_library(root, files[i], program, name), Role::kLibrary);
      }
    }
  }
  return manifest;
}

}  // namespace tools::keys

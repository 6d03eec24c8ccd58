#include "emulator/state/checkpoints.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "emulator/disks/host_file.h"

namespace emulator {

using cpu::kPageSize;

class Checkpoints::Pool {
 public:
  std::uint64_t add(ByteView contents) {
    if (free_.empty()) {
      free_.push_back(slots_++);
    }
    const std::uint64_t slot = free_.back();
    file_.write(slot * kPageSize, contents);
    free_.pop_back();
    return slot;
  }
  void read(std::uint64_t slot, std::span<std::byte> into) const {
    file_.read(slot * kPageSize, into);
  }
  void remove(std::uint64_t slot) { free_.push_back(slot); }
  std::uint64_t bytes() const { return (slots_ - free_.size()) * kPageSize; }

 private:
  HostFile file_ = HostFile::temporary("file of checkpoints");
  std::uint64_t slots_ = 0;
  std::vector<std::uint64_t> free_;
};

namespace {

class Page {
 public:
  Page(std::shared_ptr<Checkpoints::Pool> pool, ByteView contents)
      : pool_(std::move(pool)), slot_(pool_->add(contents)) {}
  ~Page() { pool_->remove(slot_); }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  void read(std::span<std::byte> into) const { pool_->read(slot_, into); }

 private:
  std::shared_ptr<Checkpoints::Pool> pool_;
  std::uint64_t slot_;
};

// The pages of one section. A copy shares its groups until it changes them.
class Table {
 public:
  // Null if it is blank.
  const Page* find(std::uint64_t number) const {
    const Group* group = group_at(number / kPagesPerGroup);
    return group == nullptr ? nullptr : (*group)[number % kPagesPerGroup].get();
  }

  void set(std::uint64_t number, std::shared_ptr<const Page> page) {
    std::shared_ptr<Group>& group = groups_[number / kPagesPerGroup];
    if (group.use_count() != 1) {
      group = std::make_shared<Group>(group ? *group : Group());
    }
    (*group)[number % kPagesPerGroup] = std::move(page);
  }

  // Those of its pages that `other` does not share.
  void list_unshared(const Table& other, std::vector<std::uint64_t>& numbers) const {
    for (const auto& [index, group] : groups_) {
      const Group* theirs = other.group_at(index);
      for (std::uint64_t i = 0; group.get() != theirs && i < kPagesPerGroup; ++i) {
        if ((*group)[i] && (theirs == nullptr || (*group)[i] != (*theirs)[i])) {
          numbers.push_back(index * kPagesPerGroup + i);
        }
      }
    }
  }

  std::uint64_t size = 0;  // in bytes, for a section of fields

 private:
  static constexpr std::uint64_t kPagesPerGroup = 128;
  using Group = std::array<std::shared_ptr<const Page>, kPagesPerGroup>;

  const Group* group_at(std::uint64_t index) const {
    const auto found = groups_.find(index);
    return found == groups_.end() ? nullptr : found->second.get();
  }

  std::map<std::uint64_t, std::shared_ptr<Group>> groups_;
};

}  // namespace

struct Checkpoints::Tables {
  std::vector<Table> by_follower;
};

// Keeps a table that is equal to one section as it was at the last call. Fields are cut into pages
// too, because a monitor holds megabytes that never change.
class Checkpoints::Follower {
 public:
  Follower(Sections::Section section, std::shared_ptr<Pool> pool)
      : section_(std::move(section)), pool_(std::move(pool)) {}

  const Table& take() {
    if (section_.pages == nullptr) {
      take_fields();
      return table_;
    }
    // The mark moves last, so that nothing is forgotten if the file fails.
    PagedState::Epoch mark = mark_;
    for (const std::uint64_t number : section_.pages->take_changes(mark)) {
      keep(number, section_.pages->page(number));
    }
    mark_ = mark;
    return table_;
  }

  void restore(const Table& wanted) {
    if (section_.pages == nullptr) {
      restore_fields(wanted);
    } else {
      restore_pages(wanted, *section_.pages);
    }
    table_ = wanted;
  }

 private:
  static std::span<std::byte> page_of(Bytes& fields, std::uint64_t number) {
    return std::span(fields).subspan(number * kPageSize, kPageSize);
  }

  void keep(std::uint64_t number, ByteView contents) {
    table_.set(number, contents.empty() ? nullptr : std::make_shared<Page>(pool_, contents));
  }

  void take_fields() {
    Bytes fields = section_.save();
    table_.size = fields.size();
    fields.resize(std::max(round_up(fields.size(), kPageSize), fields_.size()));
    fields_.resize(fields.size());
    for (std::uint64_t number = 0; number < fields.size() / kPageSize; ++number) {
      const ByteView page = page_of(fields, number);
      if (std::memcmp(page.data(), page_of(fields_, number).data(), kPageSize) != 0) {
        keep(number, page);
        std::ranges::copy(page, page_of(fields_, number).begin());
      }
    }
  }

  void restore_fields(const Table& wanted) {
    for (std::uint64_t number = 0; number < fields_.size() / kPageSize; ++number) {
      if (const Page* page = wanted.find(number); page == nullptr) {
        std::ranges::fill(page_of(fields_, number), std::byte{0});
      } else if (page != table_.find(number)) {
        page->read(page_of(fields_, number));
      }
    }
    section_.load(ByteView(fields_).first(wanted.size));
  }

  void restore_pages(const Table& wanted, PagedState& pages) {
    std::vector<std::uint64_t> numbers = pages.take_changes(mark_);
    table_.list_unshared(wanted, numbers);
    wanted.list_unshared(table_, numbers);
    std::ranges::sort(numbers);
    numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());

    std::array<std::byte, kPageSize> contents;
    for (const std::uint64_t number : numbers) {
      const Page* page = wanted.find(number);
      if (page != nullptr) {
        page->read(contents);
      }
      pages.set_page(number, page != nullptr ? ByteView(contents) : ByteView());
    }
    pages.take_changes(mark_);
  }

  Sections::Section section_;
  std::shared_ptr<Pool> pool_;
  Table table_;
  PagedState::Epoch mark_ = 0;
  Bytes fields_;  // what the table holds, in whole pages; it never shrinks
};

Checkpoints::Checkpoints(const Sections& sections) : pool_(std::make_shared<Pool>()) {
  for (const Sections::Section& section : sections.all()) {
    if (section.role != Sections::Role::kIdentity) {
      followers_.emplace_back(section, pool_);
    }
  }
}

Checkpoints::~Checkpoints() = default;

Checkpoints::Checkpoint Checkpoints::take() {
  auto tables = std::make_shared<Tables>();
  for (Follower& follower : followers_) {
    tables->by_follower.push_back(follower.take());
  }
  return tables;
}

void Checkpoints::restore(const Checkpoint& checkpoint) {
  for (std::size_t i = 0; i < followers_.size(); ++i) {
    followers_[i].restore(checkpoint->by_follower.at(i));
  }
}

std::uint64_t Checkpoints::bytes() const {
  return pool_->bytes();
}

}  // namespace emulator

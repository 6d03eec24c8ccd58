#include "emulator/devices/ide/cdrom.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

namespace emulator {
namespace {

enum Command : std::uint8_t {
  kTestUnitReady = 0x00,
  kRequestSense = 0x03,
  kInquiry = 0x12,
  kStartStopUnit = 0x1b,
  kPreventRemoval = 0x1e,
  kReadCapacity = 0x25,
  kRead10 = 0x28,
  kSeek = 0x2b,
  kReadToc = 0x43,
  kGetConfiguration = 0x46,
  kGetEventStatus = 0x4a,
  kModeSense10 = 0x5a,
  kRead12 = 0xa8,
};

constexpr Cdrom::Sense kNoDisc = {0x02, 0x3a, 0x02};
constexpr Cdrom::Sense kUnreadable = {0x03, 0x11, 0x00};
constexpr Cdrom::Sense kUnknownCommand = {0x05, 0x20, 0x00};
constexpr Cdrom::Sense kOutOfRange = {0x05, 0x21, 0x00};
constexpr Cdrom::Sense kInvalidField = {0x05, 0x24, 0x00};
constexpr Cdrom::Sense kNothingSaved = {0x05, 0x39, 0x00};
constexpr Cdrom::Sense kRemovalPrevented = {0x05, 0x53, 0x02};
constexpr Cdrom::Sense kDiscChanged = {0x06, 0x28, 0x00};

// A tray that can eject and lock, as both the mode page and the feature put it.
constexpr std::uint8_t kMechanism = 0x29;

// SCSI's numbers are big-endian.
std::uint32_t number_at(const Cdrom::Packet& packet, unsigned offset, unsigned size) {
  std::uint32_t value = 0;
  for (const std::uint8_t byte : std::span(packet).subspan(offset, size)) {
    value = value << 8 | byte;
  }
  return value;
}

// Minutes, seconds and frames, from two seconds before sector 0. It stops at the largest.
std::uint32_t playing_time(std::uint64_t sector) {
  const std::uint32_t frames = std::min<std::uint64_t>(sector + 150, 256 * 60 * 75 - 1);
  return frames / (60 * 75) << 16 | frames / 75 % 60 << 8 | frames % 75;
}

}  // namespace

void Cdrom::execute(const Packet& packet) {
  Sense last = std::exchange(state_.sense, {});
  state_.offset = state_.bytes_left = 0;
  state_.from_disc = false;
  switch (packet[0]) {
    case kRequestSense:
      if (last.key == 0 && std::exchange(state_.unit_attention, false)) {
        last = kDiscChanged;
      }
      add({0x70, 0, last.key, 0, 0, 0, 0, 10, 0, 0, 0, 0, last.code, last.qualifier, 0, 0, 0, 0});
      return truncate(packet[4]);
    case kInquiry:
      return inquire(packet);
    case kGetConfiguration:
      return get_configuration(packet);
    case kGetEventStatus:
      return get_event(packet);
    default:
      break;
  }
  if (std::exchange(state_.unit_attention, false)) {
    return fail(kDiscChanged);
  }
  switch (packet[0]) {
    case kStartStopUnit:
      return start_or_stop(packet);
    case kPreventRemoval:
      state_.locked = (packet[4] & 1) != 0;
      return;
    case kModeSense10:
      return sense_mode(packet);
    default:
      return state_.tray_open ? fail(kNoDisc) : execute_with_disc(packet);
  }
}

void Cdrom::execute_with_disc(const Packet& packet) {
  switch (packet[0]) {
    case kTestUnitReady:
      return;
    case kReadCapacity:
      add_number(sector_count() - 1, 4);
      return add_number(Disk::kIsoSectorSize, 4);
    case kSeek:
      return read(number_at(packet, 2, 4), 0);
    case kRead10:
      return read(number_at(packet, 2, 4), number_at(packet, 7, 2));
    case kRead12:
      return read(number_at(packet, 2, 4), number_at(packet, 6, 4));
    case kReadToc:
      return read_table_of_contents(packet);
    default:
      return fail(kUnknownCommand);
  }
}

void Cdrom::take(std::span<std::byte> into) {
  if (!state_.from_disc) {
    std::memcpy(into.data(), &state_.reply.at(state_.offset), into.size());
  } else if (!disc_.read(state_.offset, into)) {
    return fail(kUnreadable);
  }
  state_.offset += into.size();
  state_.bytes_left -= into.size();
}

void Cdrom::inquire(const Packet& packet) {
  if ((packet[1] & 1) != 0 || packet[2] != 0) {  // there is no vital product data
    return fail(kInvalidField);
  }
  add({0x05, 0x80, 0x00, 0x32, 31, 0, 0, 0});  // a removable CD-ROM on ATAPI
  for (const char letter : std::string_view("SVA-EMU CD-ROM          1.0 ")) {
    add_number(letter, 1);
  }
  truncate(number_at(packet, 3, 2));
}

void Cdrom::start_or_stop(const Packet& packet) {
  const bool moves_tray = (packet[4] & 0xf2) == 0x02;  // a power condition overrides it
  const bool open = (packet[4] & 1) == 0;
  if (!moves_tray || open == state_.tray_open) {
    return;
  }
  if (open && state_.locked) {
    return fail(kRemovalPrevented);
  }
  state_.tray_open = open;
  state_.unit_attention = !open;
  state_.event = open ? MediaEvent::kRemoved : MediaEvent::kArrived;
}

void Cdrom::read(std::uint64_t sector, std::uint64_t count) {
  if (sector >= sector_count() || sector + count > sector_count()) {
    return fail(kOutOfRange);
  }
  state_.from_disc = true;
  state_.offset = sector * Disk::kIsoSectorSize;
  state_.bytes_left = count * Disk::kIsoSectorSize;
}

void Cdrom::read_table_of_contents(const Packet& packet) {
  constexpr unsigned kTracks = 0;
  constexpr unsigned kSessions = 1;
  constexpr std::uint8_t kLeadOut = 0xaa;
  // Older drivers put the format in the control byte.
  const unsigned format = (packet[2] & 0x0f) != 0 ? packet[2] & 0x0f : packet[9] >> 6;
  const std::uint8_t first_track = format == kTracks ? packet[6] : 1;
  if (format > kSessions || (first_track > 1 && first_track != kLeadOut)) {
    return fail(kInvalidField);
  }
  const auto add_data_track = [&](std::uint8_t track, std::uint32_t sector) {
    add({0, 0x14, track, 0});
    add_number((packet[1] & 2) != 0 ? playing_time(sector) : sector, 4);
  };
  add({0, 0, 1, 1});
  if (first_track != kLeadOut) {
    add_data_track(1, 0);
  }
  if (format == kTracks) {
    add_data_track(kLeadOut, sector_count());
  }
  set_length_field(2);
  truncate(number_at(packet, 7, 2));
}

void Cdrom::sense_mode(const Packet& packet) {
  constexpr std::uint8_t kErrorRecovery = 0x01;
  constexpr std::uint8_t kCapabilities = 0x2a;
  constexpr std::uint8_t kAllPages = 0x3f;
  constexpr unsigned kChangeable = 1;
  constexpr unsigned kSaved = 3;
  const unsigned page = packet[2] & 0x3f;
  const unsigned values = packet[2] >> 6;
  if (values == kSaved) {
    return fail(kNothingSaved);
  }
  if (page != kErrorRecovery && page != kCapabilities && page != kAllPages) {
    return fail(kInvalidField);
  }
  const auto add_page = [&](std::uint8_t code, std::initializer_list<std::uint8_t> body) {
    if (page == code || page == kAllPages) {
      add({code, static_cast<std::uint8_t>(body.size())});
      for (const std::uint8_t byte : body) {
        add_number(values == kChangeable ? 0 : byte, 1);
      }
    }
  };
  const std::uint8_t mechanism = kMechanism | (state_.locked ? 0x02 : 0);
  add({0, 0, 0, 0, 0, 0, 0, 0});
  add_page(kErrorRecovery, {0, 5, 0, 0, 0, 0});
  // The two speeds are 0x2113 kB/s, which is 48 times audio's.
  add_page(kCapabilities,
           {0, 0, 0, 0, mechanism, 0, 0x21, 0x13, 0, 0, 0, 0, 0x21, 0x13, 0, 0, 0, 0});
  set_length_field(2);
  truncate(number_at(packet, 7, 2));
}

void Cdrom::get_configuration(const Packet& packet) {
  enum Wanted : std::uint8_t { kAll, kCurrent, kOne };
  constexpr std::uint8_t kCdromProfile = 0x08;
  constexpr std::uint8_t kAlways = 0x03;  // persistent and current
  const unsigned wanted = packet[1] & 3;
  const unsigned first = number_at(packet, 2, 2);
  if (wanted > kOne) {
    return fail(kInvalidField);
  }
  const auto add_feature = [&](std::uint8_t code, std::uint8_t flags,
                               std::initializer_list<std::uint8_t> body) {
    if (wanted == kOne ? code == first : code >= first && (wanted == kAll || flags != 0)) {
      add({0, code, flags, static_cast<std::uint8_t>(body.size())});
      add(body);
    }
  };
  const std::uint8_t with_disc = state_.tray_open ? 0 : 1;
  add_number(0, 4);
  add_number(state_.tray_open ? 0 : kCdromProfile, 4);
  add_feature(0x00, kAlways, {0, kCdromProfile, with_disc, 0});  // the list of profiles
  add_feature(0x01, kAlways, {0, 0, 0, 2});                      // core: the interface is ATAPI
  add_feature(0x03, kAlways, {kMechanism, 0, 0, 0});             // removable medium
  add_feature(0x10, with_disc, {0, 0, 0x08, 0, 0, 1, 1, 0});     // random reads of 2048 bytes
  set_length_field(4);
  truncate(number_at(packet, 7, 2));
}

void Cdrom::get_event(const Packet& packet) {
  constexpr std::uint8_t kMediaClass = 4;
  constexpr std::uint8_t kClasses = 1 << kMediaClass;
  constexpr std::uint8_t kNoSuchClass = 0x80;
  if ((packet[1] & 1) == 0) {  // the driver must poll
    return fail(kInvalidField);
  }
  const unsigned allocation = number_at(packet, 7, 2);
  if ((packet[4] & kClasses) == 0) {
    add({0, 2, kNoSuchClass, kClasses});
  } else {
    add({0, 6, kMediaClass, kClasses, static_cast<std::uint8_t>(state_.event)});
    add_number(state_.tray_open ? 0x010000 : 0x020000, 3);  // the tray is open, or a disc is in
    if (allocation > 4) {
      state_.event = MediaEvent::kNone;
    }
  }
  truncate(allocation);
}

void Cdrom::add(std::initializer_list<std::uint8_t> bytes) {
  for (const std::uint8_t byte : bytes) {
    state_.reply.at(state_.bytes_left++) = byte;
  }
}

void Cdrom::add_number(std::uint32_t value, unsigned size) {
  while (size-- > 0) {
    add({static_cast<std::uint8_t>(value >> (8 * size))});
  }
}

void Cdrom::set_length_field(unsigned size) {
  state_.reply[size - 1] = state_.bytes_left - size;
}

void Cdrom::truncate(std::uint64_t allocation) {
  state_.bytes_left = std::min(state_.bytes_left, allocation);
}

void Cdrom::fail(Sense sense) {
  state_.sense = sense;
  state_.bytes_left = 0;
}

std::uint32_t Cdrom::sector_count() const {
  return std::clamp<std::uint64_t>(disc_.size() / Disk::kIsoSectorSize, 1, 0xffffffff);
}

}  // namespace emulator

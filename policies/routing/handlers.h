// The handlers of the calls that can touch something private, by the files that hold them.
#pragma once

#include <cstdint>
#include <optional>

#include "policies/routing/call.h"

namespace policies::routing {

using Handler = Step (*)(Call& call);

struct Row {
  // Lets most calls pass without their handler.
  enum class Only : std::uint8_t { kAlways, kOnPrivate, kWithStreams };

  std::uint32_t number = 0;
  Handler handler = nullptr;
  Only only = Only::kAlways;  // kOnPrivate is about the first argument
};

// Null for a call that is always the kernel's.
const Row* row_for(std::uint64_t number);

// descriptors.cc
Step make_descriptor(Call& call);
Step make_pair(Call& call);
Step duplicate(Call& call);
Step close_descriptors(Call& call);
Step control_descriptor(Call& call);
Step control_device(Call& call);
Step copy_in_kernel(Call& call);
Step change_folder(Call& call);
Step spawn(Call& call);
Step execute(Call& call);
Step leave(Call& call);

// transfers.cc
struct Transfer {
  Pieces pieces = {};
  std::uint64_t size = 0;
  bool is_write = false;
  std::optional<std::int64_t> offset = std::nullopt;
  std::uint32_t flags = 0;  // of a socket's call
};
Step transfer(Call& call);
Step send_to(Call& call);
Step send_message(Call& call);
Step receive_message(Call& call);
// What a call that finds nothing to do on a stream comes to.
Step wait_for_stream(Call& call, const Description& stream, std::uint32_t flags = 0);

// opening.cc
Step open_path(Call& call);

// files.cc
Step transfer_file(Call& call, Description& description, const Transfer& transfer);
Step seek(Call& call);
Step resize(Call& call);
Step allocate(Call& call);
Step synchronise(Call& call);
Step map_file(Call& call);
bool has_room_for(const World& world, std::uint64_t more_bytes);
// 0, or an error.
int resize(Call& call, File& file, std::uint64_t size);

// names.cc
Step examine(Call& call);
Step check_access(Call& call);
Step read_link(Call& call);
Step rename_file(Call& call);
Step remove_file(Call& call);
Step link_file(Call& call);
// The descriptor that a name such as /dev/stdout stands for.
std::optional<std::int32_t> descriptor_named(const std::string& path);

// sockets.cc
Step bind_socket(Call& call);
Step listen_on(Call& call);
Step connect_socket(Call& call);
Step accept_connection(Call& call);
Step shut_down(Call& call);
Step name_socket(Call& call);
Step transfer_on_socket(Call& call, Description& socket, const Transfer& transfer);
bool is_private_address(Call& call, sva::Virtual address, std::uint32_t size);
std::uint64_t bytes_waiting(World& world, const Description& socket);

// terminal.cc
Step transfer_on_terminal(Call& call, Description& terminal, const Transfer& transfer);
Step control_terminal(Call& call);
// Takes what has been typed, and throws the step that sends a key's signal.
void listen_to_terminal(Call& call);

// waiting.cc
struct Readiness {
  std::uint32_t events = 0;   // of poll
  std::uint64_t changes = 0;  // rises whenever there may be a new one
};
Readiness readiness_of_socket(World& world, const Description& socket);
Step poll_descriptors(Call& call);
Step select_descriptors(Call& call);
Step control_epoll(Call& call);
Step wait_on_epoll(Call& call);
Step set_signal_action(Call& call);

// clocks.cc
Step tell_time(Call& call);
// Throws CannotArm.
ClockOffsets clock_offsets(const sva::Guest& guest, std::int64_t now);

}  // namespace policies::routing

// The calls that a row of the table cannot describe alone.
#pragma once

#include "monitors/programs/common_calls.h"

namespace monitors::freebsd_guest::calls {

using namespace monitors::calls;  // NOLINT(google-build-using-namespace)

inline constexpr std::uint16_t kInt = 4;
inline constexpr std::uint16_t kLong = 8;
inline constexpr std::uint16_t kTime = 16;

// The kernel is not asked, and the program gets this error.
void refuse(Call& call, std::uint64_t error);

// memory.cc
void map(Call& call);
void unmap(Call& call);
void set_break(Call& call);
void advise(Call& call);
void inherit(Call& call);
void residency(Call& call);

// threads.cc
void fork_process(Call& call);
void fork_and_wait(Call& call);
void fork_by_flags(Call& call);
void fork_with_descriptor(Call& call);
void new_thread(Call& call);
void own_thread(Call& call);
void end_thread(Call& call);
void architecture_control(Call& call);
void process_control(Call& call);
void error_control(Call& call);
void lock_operation(Call& call);
void unsupported(Call& call);

// signals.cc
void signal_action(Call& call);
void signal_stack(Call& call);
void fast_block(Call& call);
void get_context(Call& call);
void set_context(Call& call);
void swap_context(Call& call);

// descriptors.cc
void open_shared_memory(Call& call);
void file_control(Call& call);
void device_control(Call& call);
void receive_from(Call& call);
void send_message(Call& call);
void receive_message(Call& call);
void send_file(Call& call);

// queries.cc
void system_control(Call& call);
void system_control_by_name(Call& call);
void list_file_systems(Call& call);
// For a call that says how much room it needs if it is given none.
void may_tell_size(Call& call);

}  // namespace monitors::freebsd_guest::calls

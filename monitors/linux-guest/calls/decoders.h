// The calls that a row of the table cannot describe alone.
#pragma once

#include "monitors/programs/common_calls.h"

namespace monitors::linux_guest::calls {

using namespace monitors::calls;  // NOLINT(google-build-using-namespace)

// memory.cc
void map(Call& call);
void unmap(Call& call);
void remap(Call& call);
void set_break(Call& call);
void advise(Call& call);
void residency(Call& call);

// threads.cc
void clone(Call& call);
void fork(Call& call);
void vfork(Call& call);
void execute_at(Call& call);
void signal_action(Call& call);
void signal_stack(Call& call);
void signal_return(Call& call);
void continue_call(Call& call);
void architecture_control(Call& call);
void process_control(Call& call);
void set_exit_word(Call& call);
void set_robust_list(Call& call);
void futex(Call& call);
void secure_computing(Call& call);
void set_capabilities(Call& call);
void restartable_sequence(Call& call);
void unsupported(Call& call);

// descriptors.cc
void file_control(Call& call);
void device_control(Call& call);
void select_with_mask(Call& call);
void receive_from(Call& call);
void send_message(Call& call);
void receive_message(Call& call);
void send_messages(Call& call);
void receive_messages(Call& call);
void set_socket_option(Call& call);
// A sock_fprog, with its instructions.
void filter_program(Call& call, sva::Virtual program);

}  // namespace monitors::linux_guest::calls

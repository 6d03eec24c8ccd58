// The calls that a row of a table cannot describe alone, and that Linux and FreeBSD have alike.
#pragma once

#include "monitors/programs/call.h"

namespace monitors::calls {

void execute(Call& call);

// These two come after the path has been opened.
void open(Call& call);
void open_at(Call& call);
void read(Call& call);
void read_at(Call& call);
void random(Call& call);
void duplicate(Call& call);
void close(Call& call);
void close_range(Call& call);
void select(Call& call);
void send_queued(Call& call);
void receive_queued(Call& call);
// The ioctl SIOCGIFCONF.
void list_of_interfaces(Call& call);

}  // namespace monitors::calls

// sva::Files for Linux 5.12 or later, with its security hooks and its types. It sets no probe until
// a policy asks.
#pragma once

#include <memory>

#include "monitors/files/file_monitor.h"
#include "monitors/guest_os.h"
#include "monitors/linux-guest/tasks.h"

namespace monitors::linux_files {

// All the references must outlive it.
std::unique_ptr<FileMonitor> make_monitor(Hardware& hardware, const GuestOs& os,
                                          const linux_guest::Tasks& tasks,
                                          const GuestEvents& events);

}  // namespace monitors::linux_files

// sva::Files for FreeBSD 15. It sets no probe until a policy asks.
#pragma once

#include <memory>

#include "monitors/files/file_monitor.h"
#include "monitors/guest_os.h"

namespace monitors::freebsd_files {

// All the references must outlive it.
std::unique_ptr<FileMonitor> make_monitor(Hardware& hardware, const GuestOs& os,
                                          const GuestEvents& events);

}  // namespace monitors::freebsd_files

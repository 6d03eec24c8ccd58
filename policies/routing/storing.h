// Puts changed files on the guest's disk.
//
// The new image goes beside the old one, in the same file, and counts from the moment that the
// host's record names it. So a crash at any point leaves the old contents or the new.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "policies/routing/call.h"

namespace policies::routing {

// Ends the call if the host's record is damaged.
Record look_up(Call& call, const std::string& path);
[[nodiscard]] bool keep(Call& call, const std::string& path, const Record& record);
// The kernel says that the file is not there. If it may be so, that is final.
bool accepts_absence(Call& call, const std::string& path);
// Ends the call if there is no machine key.
sva::Key key_for_files(Call& call);

// Returns once no other thread is opening, storing, renaming or removing a file of Progress::paths.
// None does until this call ends, so that a name's record and its file change together.
void hold_names(Call& call);

// Returns once each unsaved file that one of these descriptors can write has been stored, or has
// left its error in Progress::Counts::storing_error.
void store(Call& call, const std::function<bool(std::int32_t, const Description&)>& is_chosen);
void store(Call& call, std::int32_t descriptor);
void store_all(Call& call);

// Nothing once no file is on its way.
std::optional<Step> go_on_storing(Call& call);

}  // namespace policies::routing

#pragma once

#include <optional>
#include <string>

namespace ringlane::interpose {

/// A function of the driver that loaded code links to and the interposer does not export, as
/// happens with a toolkit that is newer than ours. Calls of it would go unseen. Looks only if code
/// has been loaded since last time. Thread-safe.
std::optional<std::string> find_unseen_import();

}  // namespace ringlane::interpose

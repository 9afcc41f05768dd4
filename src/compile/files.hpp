// Whole files, read with a limit.
#pragma once

#include <cstddef>
#include <string>

namespace ringlane::detail {

/// The bytes of a file or a pipe. Throws Error, with the path and the cause, if it is missing,
/// unreadable, a folder, or longer than `limit_bytes`.
std::string read_file(const std::string& path, std::size_t limit_bytes);

}  // namespace ringlane::detail

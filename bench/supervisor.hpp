#pragma once

#include <functional>
#include <string>

#include "harness.hpp"

namespace ringlane::bench {

/// Runs `cases` in a child process, and in a new one after each case that fails, hangs or crashes.
/// Prints the report, also when it is interrupted, and returns the exit status. The caller must not
/// have started threads or opened a device.
int supervise(const std::string& name, Options options, const std::function<void(Suite&)>& cases);

}  // namespace ringlane::bench

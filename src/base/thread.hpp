// Starting a thread, for every layer.
#pragma once

#include <fmt/core.h>

#include <ringlane/error.hpp>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

namespace ringlane {

/// Throws Error, which names `purpose`, if the system refuses.
template <class Thread = std::thread, class Body>
Thread start_thread(std::string_view purpose, Body body) {
  try {
    return Thread(std::move(body));
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::system,
                fmt::format("cannot start a thread for {}: {}; use fewer threads, or raise the "
                            "limits on processes and memory (ulimit -u and -v)",
                            purpose, error.code().message()));
  }
}

}  // namespace ringlane

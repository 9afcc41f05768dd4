// Starting a thread, for every layer.
#pragma once

#include <fmt/core.h>
#include <pthread.h>

#include <ringlane/error.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

namespace ringlane {

/// Profilers show the thread as "rl:" and the first 12 bytes of `purpose`. Throws Error, which
/// names `purpose`, if the system refuses.
template <class Thread = std::thread, class Body>
Thread start_thread(std::string_view purpose, Body body) {
  constexpr std::size_t kMaxNameBytes = 15;
  try {
    return Thread(
        [name = fmt::format("rl:{}", purpose).substr(0, kMaxNameBytes), body = std::move(body)](
            auto... stop_token) mutable -> std::invoke_result_t<Body&, decltype(stop_token)...> {
          pthread_setname_np(pthread_self(), name.c_str());
          return body(stop_token...);
        });
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::system,
                fmt::format("cannot start a thread for {}: {}; use fewer threads, or raise the "
                            "limits on processes and memory (ulimit -u and -v)",
                            purpose, error.code().message()));
  }
}

}  // namespace ringlane

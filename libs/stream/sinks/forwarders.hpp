// The sinks that pass rows to another program. Opening either throws Error.
#pragma once

#include <memory>
#include <ringlane/stream/sinks.hpp>
#include <string>

namespace ringlane::stream::detail {

/// How much a forwarder holds for its reader.
inline constexpr std::size_t kForwardedBytes = std::size_t{64} << 20U;

std::shared_ptr<Sink> open_shm_sink(const std::string& name);
std::shared_ptr<Sink> open_zeromq_sink(const std::string& address);

}  // namespace ringlane::stream::detail

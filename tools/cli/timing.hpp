// Running one kernel again and again, one task at a time, and timing each.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <ringlane/device.hpp>
#include <string>

#include "cli/json.hpp"
#include "cli/session.hpp"

namespace ringlane::cli {

/// Far longer than a kernel that is worth timing takes.
inline constexpr std::chrono::seconds kDefaultTimeout{60};

struct Runs {
  Kernel kernel{};
  Launch launch{};
  Arguments arguments{};
  std::uint64_t count = 1;
  Timeout timeout = kDefaultTimeout;      ///< For each task.
  std::function<void()> restore = [] {};  ///< Called between tasks, outside the timing.
};

/// From submission to completion. Percentiles are rounded up by at most 1 part in 64.
struct Latency {
  std::chrono::nanoseconds p50{};
  std::chrono::nanoseconds p99{};
  std::chrono::nanoseconds max{};
};

struct Timing {
  KernelReport report{};  ///< For the path that most of the tasks took.
  Latency latency{};
};

class KernelTimer {
 public:
  /// Opens the session's device, with room in the trace for `tasks` if that is within its limit.
  KernelTimer(Session& session, std::uint64_t tasks);

  [[nodiscard]] const Device& device() const { return device_; }

  /// Takes the same memory for any count. Throws what a task's wait throws.
  [[nodiscard]] Timing time(const Runs& runs) const;

 private:
  Device device_;
  Queue queue_;
};

/// The value of "latency_us".
Json latency_as_json(const Latency& latency);

}  // namespace ringlane::cli

#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/standard.hpp>

namespace ringlane {

using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout kForever = Timeout::max();

/// Moments in a task's life, in nanoseconds of CLOCK_MONOTONIC. They never decrease in this order.
struct TaskTimes {
  std::int64_t submitted_ns = 0;
  std::int64_t ready_ns = 0;  ///< No back end tells this from started_ns, so they are equal.
  std::int64_t started_ns = 0;
  std::int64_t ended_ns = 0;
};

/// Three counters, read together. None of them ever goes backwards.
struct ClockReading {
  std::uint64_t device_ns = 0;  ///< The device's own counter.
  std::uint64_t cpu_ns = 0;     ///< CLOCK_MONOTONIC_RAW: the CPU's counter, never slewed.
  std::uint64_t system_ns = 0;  ///< CLOCK_MONOTONIC, in which TaskTimes are given.
  std::uint64_t device_hz = 0;  ///< How many times a second each counter steps.
  std::uint64_t cpu_hz = 0;
  std::uint64_t system_hz = 0;
  std::uint64_t error_bound_ns = 0;  ///< How far a device time, given as system time, can be off.
  double drift_ppm = 0;              ///< How much faster the device's counter runs.
};

struct TraceSummary {
  std::size_t events = 0;
  std::size_t dropped = 0;  ///< The oldest events go when DeviceOptions::trace_capacity is reached.
};

}  // namespace ringlane

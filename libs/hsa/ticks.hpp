// The system's timestamp: CLOCK_MONOTONIC, in ticks, since hsa.h allows it at most 400 MHz.
#pragma once

#include <cstdint>
#include <ctime>

namespace ringlane::hsa {

inline constexpr std::uint64_t kNsPerSecond = 1'000'000'000;
inline constexpr std::uint64_t kNsPerTick = 10;
inline constexpr std::uint64_t kTicksPerSecond = kNsPerSecond / kNsPerTick;

inline std::uint64_t read_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * kNsPerSecond) + time.tv_nsec;
}

inline std::uint64_t now_ticks() { return read_ns(CLOCK_MONOTONIC) / kNsPerTick; }

}  // namespace ringlane::hsa

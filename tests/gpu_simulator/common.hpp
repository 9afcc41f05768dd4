// The types, the settings and the clock that every part of the simulator uses.
#pragma once

#include <cuda.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string>
#include <utility>

namespace simulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s32 = std::int32_t;
using s64 = std::int64_t;
using Dim = std::array<u32, 3>;

inline constexpr u32 kWarpSize = 32;
/// Fills memory whose contents CUDA leaves undefined.
inline constexpr std::byte kGarbage{0xa5};

/// Ends a driver call with an error, or a kernel with a fault.
struct Failure {
  CUresult code;
  std::string message{};
};

inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE,
                    const char* message = "") {
  if (!condition) [[unlikely]] {
    throw Failure{code, message};
  }
}

constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }
constexpr u64 volume(const Dim& dim) { return u64{dim[0]} * dim[1] * dim[2]; }
constexpr Dim coordinates(u64 index, const Dim& dim) {
  return {u32(index % dim[0]), u32(index / dim[0] % dim[1]), u32(index / dim[0] / dim[1])};
}

inline double setting(const char* variable, double otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr && std::atof(text) > 0 ? std::atof(text) : otherwise;
}

inline const u32 kMultiprocessors = setting("RINGLANE_SIMULATOR_MULTIPROCESSORS", 6);
inline const u32 kArchitecture = std::lround(setting("RINGLANE_SIMULATOR_CAPABILITY", 9.0) * 10);
inline const double kSlowdown = setting("RINGLANE_SIMULATOR_SLOWDOWN", 1);
inline const bool kPrintsLog = setting("RINGLANE_SIMULATOR_LOG", 0) > 0;
inline const u64 kDumpPeriodNs = setting("RINGLANE_SIMULATOR_DUMP_SECONDS", 0) * 1e9;

inline u64 host_time_ns() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * u64{1'000'000'000} + time.tv_nsec;
}

inline u64 device_time_ns() { return static_cast<long double>(host_time_ns()) / kSlowdown; }

}  // namespace simulator

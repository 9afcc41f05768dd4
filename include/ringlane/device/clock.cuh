// The device's own clock, as a running kernel reads it.
#pragma once

#include <ringlane/device/atomic.hpp>

namespace ringlane::abi {

/// The counter that ClockReading::device_ns gives.
RINGLANE_DEVICE u64 now_ns() {
#ifdef __CUDA_ARCH__
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
#elif defined(__RINGLANE_CPU__)
  return __ringlane_now_ns();
#else
  return 0;  // nvcc's pass over the host's code, which never runs this.
#endif
}

}  // namespace ringlane::abi

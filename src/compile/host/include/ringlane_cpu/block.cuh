// A thread's place in the grid, and the ways in which it waits for the rest of its block.
#pragma once

#include "traits.cuh"
#include "vectors.cuh"

// Being static, with addresses that never escape, these cannot alias a kernel's pointers. Once the
// kernel is inlined into the loop over its threads, the compiler keeps them in registers.
static thread_local uint3 threadIdx;
static thread_local uint3 blockIdx;
static thread_local dim3 blockDim{0, 0, 0};
static thread_local dim3 gridDim{0, 0, 0};
inline constexpr int warpSize = __ringlane::abi::kWarpSize;

namespace __ringlane {

static const abi::Runtime* runtime;
// Aligned because LeakSanitizer misreads a thread-local block that starts 16 bytes into a page.
alignas(64) static thread_local bool block_is_split;
static thread_local bool in_lockstep;

inline u32 thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

inline u32 lane_rank() { return thread_rank() % abi::kWarpSize; }

/// While one of these lives, the block's other threads may run.
class Pause {
 public:
  Pause() : thread_(threadIdx) {
    if (!block_is_split) {
      block_is_split = true;
      runtime->split(thread_rank());
    }
  }
  ~Pause() { threadIdx = thread_; }

  const abi::Runtime* operator->() const { return runtime; }

 private:
  uint3 thread_;
};

[[noreturn]] inline void fail(const char* assertion, const char* file, u32 line) {
  runtime->fail(assertion, file, line, {blockIdx.x, blockIdx.y, blockIdx.z},
                {threadIdx.x, threadIdx.y, threadIdx.z});
  __builtin_unreachable();
}

/// Initialises the reference that an `extern __shared__` array is translated to.
struct DynamicShared {
  template <class Array>
  operator Array&() const {
    return *static_cast<Array*>(runtime->dynamic_shared());
  }
};

}  // namespace __ringlane

inline void __syncthreads() { __ringlane::Pause()->barrier(false); }
inline int __syncthreads_count(int vote) { return __ringlane::Pause()->barrier(vote).yes; }
inline int __syncthreads_and(int vote) { return __ringlane::Pause()->barrier(vote).no == 0; }
inline int __syncthreads_or(int vote) { return __ringlane::Pause()->barrier(vote).yes != 0; }

[[noreturn]] inline void __trap() { __ringlane::fail(nullptr, nullptr, 0); }
[[noreturn]] inline void __brkpt() { __trap(); }

/// CLOCK_MONOTONIC.
inline unsigned long long __ringlane_now_ns() { return __ringlane::runtime->now_ns(); }

// The clock of a 1 GHz multiprocessor.
inline long long clock64() { return __ringlane_now_ns(); }
using clock_t = long;
extern "C" inline clock_t clock() noexcept { return clock64(); }

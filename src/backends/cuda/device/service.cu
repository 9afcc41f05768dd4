// The small kernels that the host side of the back end launches for itself.
#include <ringlane/device/clock.cuh>
#include <ringlane/device/signal_port.hpp>

#include "backends/cuda/device/service_abi.hpp"

namespace ringlane::cuda {
namespace {

using abi::u32;
using abi::u64;
using abi::u8;

using abi::now_ns;

/// Calls `visit` with each index below `count`, once in the whole grid.
template <class Visit>
__device__ void for_each_index(u64 count, Visit visit) {
  const u64 stride = u64{gridDim.x} * blockDim.x;
#pragma unroll 1
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += stride) {
    visit(index);
  }
}

/// Covers a range with aligned vectors and, at its ends, single bytes. Both are given by offset.
template <class Vector, class VisitByte, class VisitVector>
__device__ void for_each_part(const u8* start, u64 size_bytes, VisitByte byte, VisitVector vector) {
  const u64 head_bytes = min(-reinterpret_cast<u64>(start) % sizeof(Vector), size_bytes);
  const u64 vectors = (size_bytes - head_bytes) / sizeof(Vector);
  const u64 tail = head_bytes + vectors * sizeof(Vector);
  for_each_index(head_bytes, byte);
  for_each_index(vectors, [&](u64 index) { vector(head_bytes + index * sizeof(Vector)); });
  for_each_index(size_bytes - tail, [&](u64 index) { byte(tail + index); });
}

/// The smallest of a few steps of the clock: 32 ns on recent GPUs, about 1,000 on older ones.
__device__ u64 clock_step_ns() {
  constexpr u32 kSteps = 16;
  constexpr u32 kMaxReads = 1U << 16U;
  u64 step = ~u64{0};
  u64 last = now_ns();
  for (u32 reads = 0, steps = 0; reads < kMaxReads && steps < kSteps; ++reads) {
    const u64 now = now_ns();
    if (now != last) {
      step = min(step, now - last);
      last = now;
      ++steps;
    }
  }
  return step;
}

}  // namespace

extern "C" __global__ void ringlane_read_clock(volatile u64* word) { *word = now_ns(); }

extern "C" __global__ void ringlane_update_signal(const abi::SignalPort* port, abi::Request request,
                                                  u64 value) {
  abi::apply(*port, request, value);
}

extern "C" __global__ void ringlane_fill_vectors(u8* to, u64 size_bytes,
                                                 const __grid_constant__ VectorPattern pattern) {
  const uint4 vector = *reinterpret_cast<const uint4*>(pattern.bytes);
  for_each_part<uint4>(
      to, size_bytes,
      [&](u64 at) { to[at] = pattern.bytes[reinterpret_cast<u64>(to + at) % kVectorBytes]; },
      [&](u64 at) { *reinterpret_cast<uint4*>(to + at) = vector; });
}

/// Writes the slice `repeats` times, `stride_bytes` apart.
extern "C" __global__ void ringlane_fill_slices(u8* to, u64 repeats, u64 stride_bytes,
                                                const __grid_constant__ PatternSlice slice) {
  for_each_index(repeats * slice.size_bytes, [&](u64 index) {
    const u64 within = index % slice.size_bytes;
    to[index / slice.size_bytes * stride_bytes + within] = slice.bytes[within];
  });
}

/// If `done` is not null, each thread sets a byte of it once the host can see what it has copied.
extern "C" __global__ void ringlane_copy(u8* to, const u8* from, u64 size_bytes,
                                         volatile u8* done) {
  const auto copy_byte = [&](u64 at) { to[at] = from[at]; };
  const u64 distance = reinterpret_cast<u64>(to) - reinterpret_cast<u64>(from);
  if (distance % kVectorBytes == 0) {
    for_each_part<uint4>(to, size_bytes, copy_byte, [&](u64 at) {
      *reinterpret_cast<uint4*>(to + at) = *reinterpret_cast<const uint4*>(from + at);
    });
  } else if (distance % sizeof(u32) == 0) {
    for_each_part<u32>(to, size_bytes, copy_byte, [&](u64 at) {
      *reinterpret_cast<u32*>(to + at) = *reinterpret_cast<const u32*>(from + at);
    });
  } else {
    for_each_index(size_bytes, copy_byte);
  }
  if (done != nullptr) {
    abi::fence_before<abi::Order::release_system>();
    done[blockIdx.x * blockDim.x + threadIdx.x] = 1;
  }
}

/// Its grid fills the GPU, so all its blocks run at once unless another kernel has one there. Then
/// the last starts only once another has given up, and sets the word. Only one runs at a time.
extern "C" __global__ void ringlane_probe_kernels(volatile u64* found) {
  constexpr u32 kMaxPolls = 100;  // About 100 us.
  static __device__ u64 arrivals;
  static __device__ volatile u64 given_up;
  if (threadIdx.x == 0) {
    const u64 arrived = abi::fetch_add<abi::Order::relaxed>(&arrivals, 1) + 1;
    const u64 all = (arrived + gridDim.x - 1) / gridDim.x * gridDim.x;
    for (u32 polls = 0; given_up != all && abi::load<abi::Order::relaxed>(&arrivals) < all;) {
      if (++polls == kMaxPolls) {
        given_up = all;
      }
    }
    if (arrived == all) {
      *found = given_up == all ? 1 : 0;
    }
  }
  __syncthreads();
}

/// Never waits for the host. Volatile accesses are relaxed at system scope, which is enough: the
/// host learns only when `pong` changed, and reads the rest after the kernel has ended.
extern "C" __global__ void ringlane_exchange_clocks(volatile ClockExchange* exchange) {
  exchange->step_ns = clock_step_ns();
  for (u32 round = 0; round < kClockRounds; ++round) {
    const u64 ping = exchange->ping;
    // This branch, though never taken, keeps the clock from being read before the load has
    // returned.
    if (ping == 0) {
      return;
    }
    const u64 device_ns = now_ns();
    exchange->pong = round + 1;
    exchange->rounds[round].ping = ping;
    exchange->rounds[round].device_ns = device_ns;
  }
}

}  // namespace ringlane::cuda

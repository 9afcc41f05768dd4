// The instructions of sm_90a that wgmma.cu uses: barriers in shared memory, bulk copies, and
// products by a warpgroup.
#pragma once

#include "tile.cuh"

namespace ringlane::linalg {

constexpr int kWarpgroupThreads = 128;

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// The bits of a half-precision number.
using Half = unsigned short;

__device__ inline Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

__device__ inline float to_float(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

/// PTX's mbarrier. A phase ends when its arrivals, and the bytes that they announced, have come.
class Barrier {
 public:
  /// The block must pass __syncthreads before any other call.
  __device__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  /// One arrival for the whole warp.
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (lane() == 0) {
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
    }
  }

  __device__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of the last phase of that parity. At first, that of parity 1 counts as
  /// ended.
  __device__ void wait(unsigned parity) {
    spin_until([&] {
      unsigned ended;
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          " selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address()), "r"(parity)
          : "memory");
      return ended != 0;
    });
  }

  /// Starts a copy from global to shared memory, whose bytes count towards this phase.
  __device__ void start_copy(void* destination, const void* source, int bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(destination)),
        "l"(source), "r"(bytes), "r"(address())
        : "memory");
  }

 private:
  __device__ unsigned address() const { return shared_address(&state_); }

  unsigned long long state_;
};

template <int kRegisters>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ inline void acquire_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// 16 columns of halves in shared memory, in rows of 128 bytes. Every eight rows start at a
/// multiple of 1,024 bytes, and piece i of 16 bytes of row r is in the place of piece i ^ (r % 8).
class SwizzledOperand {
 public:
  __device__ explicit SwizzledOperand(const void* start)
      : start_((shared_address(start) & 0x3ffff) >> 4) {}

  /// PTX's matrix descriptor, for the columns that many bytes further on.
  __device__ unsigned long long descriptor(int offset_bytes) const {
    constexpr unsigned long long kSwizzle128 = 1ULL << 62;
    constexpr unsigned long long kEightRows = (1024ULL >> 4) << 32;
    constexpr unsigned kUnusedStride = 1U << 16;
    return kSwizzle128 | kEightRows | (start_ + kUnusedStride + (offset_bytes >> 4));
  }

 private:
  unsigned start_;
};

/// A warp's 16 rows of a warpgroup's 64 x 128 sums.
using Sums = WarpTile<1, 16>;

#define LINALG_4(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define LINALG_16(d, i) LINALG_4(d[i]), LINALG_4(d[i + 1]), LINALG_4(d[i + 2]), LINALG_4(d[i + 3])
#define LINALG_64(d) LINALG_16(d, 0), LINALG_16(d, 4), LINALG_16(d, 8), LINALG_16(d, 12)

/// Comes before a warpgroup's first start_product, and after any use of `sums`.
__device__ inline void begin_products(Sums& sums) {
  asm volatile("wgmma.fence.sync.aligned;" : LINALG_64(sums.values[0])::"memory");
}

/// Starts sums = A B', or sums += A B', for 64 rows of A and 128 of B.
template <bool kAccumulate>
__device__ inline void start_product(Sums& sums, unsigned long long a, unsigned long long b) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %66, 0;"
      " wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, p, 1, 1, 0, 0; }"
      : LINALG_64(sums.values[0])
      : "l"(a), "l"(b), "n"(+kAccumulate));
}

/// Makes a group of the products that were started since the last one.
__device__ inline void end_product_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all groups but the last kPending. `sums` are those of the one before them.
template <int kPending>
__device__ inline void await_products(Sums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned %64;"
               : LINALG_64(sums.values[0])
               : "n"(kPending)
               : "memory");
}

}  // namespace ringlane::linalg

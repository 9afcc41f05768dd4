// The instructions that differ between GPUs, each with a plain form for compute capability 7.5.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define LINALG_AMPERE 1
#else
#define LINALG_AMPERE 0
#endif

namespace ringlane::linalg {

using Real = LINALG_REAL;  // The build defines it as float or double.
constexpr bool kSingle = sizeof(Real) == 4;

using Counter = unsigned long long;

__device__ inline int lane() { return threadIdx.x % 32; }

// On a GPU, `volatile` is relaxed at system scope. On the CPU it would put every warp in lockstep,
// which these kernels do not need, and which takes minutes to compile.
#ifdef __RINGLANE_CPU__
__device__ inline Counter load_relaxed(const Counter* counter) {
  return __atomic_load_n(counter, __ATOMIC_RELAXED);
}
__device__ inline void store_relaxed(Counter* counter, Counter value) {
  __atomic_store_n(counter, value, __ATOMIC_RELAXED);
}
#else
__device__ inline Counter load_relaxed(const volatile Counter* counter) { return *counter; }
__device__ inline void store_relaxed(volatile Counter* counter, Counter value) { *counter = value; }
#endif

/// Calls `ready` until it returns true. A wait takes milliseconds at most, so after about half a
/// minute the counters must be damaged, and the kernel traps.
template <class Ready>
__device__ inline void spin_until(Ready ready) {
  constexpr int kMaxPolls = 1 << 26;
  for (int polls = 0; !ready(); ++polls) {
    if (polls == kMaxPolls) {
      __trap();
    }
  }
}

#if LINALG_AMPERE

// Puts an instruction under the predicate %0. Given an `if`, the compiler would branch, and could
// no longer overlap the instruction with its neighbours.
#define LINALG_IF "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p "

/// Starts copying kLength elements to shared memory, if `wanted`.
template <int kLength, class T>
__device__ inline void start_copy_if(bool wanted, T* destination, const T* source) {
  constexpr int kBytes = kLength * sizeof(T);
  const auto shared = static_cast<unsigned>(__cvta_generic_to_shared(destination));
  if constexpr (kBytes == 16) {
    asm volatile(LINALG_IF "cp.async.cg.shared.global [%1], [%2], 16; }" ::"r"(+wanted),
                 "r"(shared), "l"(source));
  } else {
    asm volatile(LINALG_IF "cp.async.ca.shared.global [%1], [%2], %3; }" ::"r"(+wanted),
                 "r"(shared), "l"(source), "n"(kBytes));
  }
}

/// The same for the first `count` elements. The others become zeros, and are not read.
template <int kLength, class T>
__device__ inline void start_padded_copy_if(bool wanted, T* destination, const T* source,
                                            int count) {
  constexpr int kBytes = kLength * sizeof(T);
  const auto shared = static_cast<unsigned>(__cvta_generic_to_shared(destination));
  const int bytes = count * sizeof(T);
  if constexpr (kBytes == 16) {
    asm volatile(LINALG_IF "cp.async.cg.shared.global [%1], [%2], 16, %3; }" ::"r"(+wanted),
                 "r"(shared), "l"(source), "r"(bytes));
  } else {
    asm volatile(LINALG_IF "cp.async.ca.shared.global [%1], [%2], %3, %4; }" ::"r"(+wanted),
                 "r"(shared), "l"(source), "n"(kBytes), "r"(bytes));
  }
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for this thread's copies, except those of its last kPending groups.
template <int kPending>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline Counter load_acquire(const Counter* counter) {
  Counter value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(counter) : "memory");
  return value;
}

__device__ inline void store_release(Counter* counter, Counter value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(counter), "l"(value) : "memory");
}

/// `address` + `stride`. The compiler cannot see into it, so it keeps a walk through memory as one
/// addition a step, where it would otherwise multiply out every address.
template <class T>
__device__ inline T* advance(T* address, long long stride) {
  asm("add.s64 %0, %0, %1;" : "+l"(address) : "l"(stride * sizeof(T)));
  return address;
}

__device__ inline float load_if(bool wanted, const float* address, float otherwise = 0) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.global.f32 %0, [%2]; }"
               : "+f"(otherwise)
               : "r"(+wanted), "l"(address));
  return otherwise;
}

__device__ inline double load_if(bool wanted, const double* address, double otherwise = 0) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.global.f64 %0, [%2]; }"
               : "+d"(otherwise)
               : "r"(+wanted), "l"(address));
  return otherwise;
}

__device__ inline void store_if(bool wanted, float* address, float value) {
  asm volatile(LINALG_IF "st.global.f32 [%1], %2; }" ::"r"(+wanted), "l"(address), "f"(value));
}

__device__ inline void store_if(bool wanted, double* address, double value) {
  asm volatile(LINALG_IF "st.global.f64 [%1], %2; }" ::"r"(+wanted), "l"(address), "d"(value));
}

/// 1 / sqrt(x) to 20 bits or better, for a normal x, with no branch.
__device__ inline float estimate_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline double estimate_rsqrt(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

/// c += a b' over a warp, for a of 16 x 8 and b of 8 x 8, in the layout of PTX's m16n8k8.
__device__ inline void mma(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ inline void mma(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
        : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

#else

template <int kLength, class T>
__device__ inline void start_copy_if(bool wanted, T* destination, const T* source) {
  for (int i = 0; wanted && i < kLength; ++i) {
    destination[i] = source[i];
  }
}

template <int kLength, class T>
__device__ inline void start_padded_copy_if(bool wanted, T* destination, const T* source,
                                            int count) {
  for (int i = 0; wanted && i < kLength; ++i) {
    destination[i] = i < count ? source[i] : 0;
  }
}

__device__ inline void prefetch_to_l2(const void*) {}

__device__ inline void end_copy_group() {}

template <int kPending>
__device__ inline void await_copies() {}

__device__ inline Counter load_acquire(const Counter* counter) {
  const Counter value = load_relaxed(counter);
  __threadfence();
  return value;
}

__device__ inline void store_release(Counter* counter, Counter value) {
  __threadfence();
  store_relaxed(counter, value);
}

template <class T>
__device__ inline T* advance(T* address, long long stride) {
  return address + stride;
}

__device__ inline Real load_if(bool wanted, const Real* address, Real otherwise = 0) {
  return wanted ? *address : otherwise;
}

template <class T>
__device__ inline void store_if(bool wanted, T* address, T value) {
  if (wanted) {
    *address = value;
  }
}

__device__ inline float estimate_rsqrt(float x) { return rsqrtf(x); }
__device__ inline double estimate_rsqrt(double x) { return rsqrt(x); }

#endif

}  // namespace ringlane::linalg

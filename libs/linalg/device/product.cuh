// Products of the form A B', where nearly all of the arithmetic is.
#pragma once

#include "tile.cuh"

namespace ringlane::linalg {

/// The depth of one tensor instruction.
constexpr int kStep = 8;

#if LINALG_AMPERE

/// A lane's share of one operand of a tensor instruction.
template <class T, int kCount>
struct Operand {
  T values[kCount];

  __device__ void set(int i, T value) { values[i] = value; }
};

/// A float is the sum of two TF32 numbers, and three of their four products give its full accuracy.
template <int kCount>
struct Operand<float, kCount> {
  unsigned high[kCount];
  unsigned low[kCount];

  __device__ void set(int i, float value) {
    // Rounds to TF32's 10 bits. A NaN may not survive that, but it does in the low part.
    high[i] = (__float_as_uint(value) + 0x1000U) & 0xffffe000U;
    low[i] = __float_as_uint(value - __uint_as_float(high[i]));
  }
};

/// The products that make up one, smallest first.
constexpr int kTerms = kSingle ? 3 : 1;

__device__ inline void add_term(int, double (&c)[4], const Operand<double, 4>& a,
                                const Operand<double, 2>& b) {
  mma(c, a.values, b.values);
}

__device__ inline void add_term(int term, float (&c)[4], const Operand<float, 4>& a,
                                const Operand<float, 2>& b) {
  mma(c, term == 0 ? a.low : a.high, term == 1 ? b.low : b.high);
}

/// sum(i, j) += a(i, k) b(j, k) over the kStep values of k from `first`.
template <int kDown, int kAcross, class A, class B>
__device__ inline void multiply_step(WarpTile<kDown, kAcross>& sum, A a, B b, int first) {
  const int row = fragment_row();
  const int k = first + threadIdx.x % 4;
  Operand<Real, 4> left[kDown];
#pragma unroll
  for (int i = 0; i < kDown * 4; ++i) {
    left[i / 4].set(i % 4, a(i / 4 * kFragmentRows + i % 2 * 8 + row, k + i % 4 / 2 * 4));
  }
  Operand<Real, 2> right[kAcross];
#pragma unroll
  for (int i = 0; i < kAcross * 2; ++i) {
    right[i / 2].set(i % 2, b(i / 2 * kFragmentColumns + row, k + i % 2 * 4));
  }
  // Term by term, so that no instruction waits for the one before it.
#pragma unroll
  for (int term = 0; term < kTerms; ++term) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      add_term(term, sum.values[i % kDown][i / kDown], left[i % kDown], right[i / kDown]);
    }
  }
}

#else

template <int kDown, int kAcross, class A, class B>
__device__ inline void multiply_step(WarpTile<kDown, kAcross>& sum, A a, B b, int first) {
#pragma unroll 2
  for (int k = first; k < first + kStep; ++k) {
    sum.for_each([&](Real& value, int i, int j) {
      value += a(fragment_row() + i, k) * b(fragment_column() + j, k);
    });
  }
}

#endif

/// multiply_step over a slab. Calls `meanwhile` once the first tensor instructions are under way.
template <int kDown, int kAcross, class A, class B, class Meanwhile>
__device__ inline void multiply_slab(WarpTile<kDown, kAcross>& sum, A a, B b, Meanwhile meanwhile) {
  // Tensor cores round float sums towards zero, so a long sum would drift. They get short ones.
  constexpr int kShortSum = 2 * kStep;
#pragma unroll
  for (int first = 0; first < kSlab; first += kShortSum) {
    WarpTile<kDown, kAcross> part;
    multiply_step(kSingle ? part : sum, a, b, first);
    if (first == 0) {
      meanwhile();
    }
    multiply_step(kSingle ? part : sum, a, b, first + kStep);
    if constexpr (kSingle) {
      sum.add(1, part);
    }
  }
}

extern __shared__ __align__(128) unsigned char dynamic_shared[];

/// Three stages fit the 64 KiB of the smallest GPUs. Four hold a whole tile of doubles.
constexpr int kDefaultStages = LINALG_AMPERE ? 4 : 3;

/// Streams two bands of kRows rows through shared memory, several slabs ahead of their use.
template <int kRows, int kStages = kDefaultStages>
struct Pipeline {
  alignas(16) unsigned char slabs[kStages][2][kRows * abi::kStageBytesPerRow / 2];

  /// sum += A B' over the columns [first, last) that two Copiers bring. This warp's part starts at
  /// (row, column). B is not fetched unless it is `distinct` from A. Calls done(k) as each slab
  /// ends at k. The whole block calls it, and must pass a barrier before this memory is used again.
  template <int kDown, int kAcross, class A, class B, class Done>
  __device__ void multiply(WarpTile<kDown, kAcross>& sum, int row, int column, A a, B b,
                           bool distinct, int first, int last, Done done) {
    const auto fetch = [&](int k) {
      a.start_next(slab<A>(k, 0), k < last);
      b.start_next(slab<B>(k, 1), k < last && distinct);
      end_copy_group();
    };
    constexpr int kAhead = (kStages - 1) * kSlab;
#pragma unroll 1
    for (int k = first; k < first + kAhead; k += kSlab) {
      fetch(k);
    }
#pragma unroll 1
    for (int k = first; k < last; k += kSlab) {
      await_copies<kStages - 2>();
      __syncthreads();  // This slab has arrived, and the last one's stage is free.
      multiply_slab(
          sum, [&](int i, int depth) { return slab<A>(k, 0)(row + i, depth); },
          [&](int j, int depth) { return slab<B>(k, distinct)(column + j, depth); },
          [&] { fetch(k + kAhead); });
      done(k + kSlab);
    }
  }

 private:
  template <class Source>
  __device__ typename Source::Slab& slab(int k, int operand) {
    static_assert(sizeof(typename Source::Slab) <= sizeof slabs[0][0]);
    const unsigned stage = static_cast<unsigned>(k) / kSlab % kStages;
    return *reinterpret_cast<typename Source::Slab*>(slabs[stage][operand]);
  }
};

}  // namespace ringlane::linalg

// Warp-synchronous code, in many spellings, and kernels that do and do not wait.
#include <cuComplex.h>

#include <ringlane/device/api.cuh>

using Shared = volatile int;

// Each scan gives lane + 1. The first half of a warp's row holds zeros.
#define SCAN(name, ...)                                 \
  __global__ void name(int* out) {                      \
    __shared__ int storage[512];                        \
    const int lane = threadIdx.x % 32;                  \
    int* row = storage + 2 * (threadIdx.x - lane) + 32; \
    row[lane - 32] = 0;                                 \
    row[lane] = 1;                                      \
    __VA_ARGS__;                                        \
    out[threadIdx.x] = row[lane];                       \
  }

SCAN(by_alias, Shared* v = row; for (int d = 1; d < 32; d *= 2) v[lane] += v[lane - d])
SCAN(by_cast, for (int d = 1; d < 32; d *= 2)((volatile int*)row)[lane] += ((Shared*)row)[lane - d])
SCAN(by_pointers, volatile int* unused = nullptr, *v = row + lane; *v += v[-1]; *v += v[-2];
     *v += v[-4]; *v = *v + v[-8]; *v = v[-16] + *v)
SCAN(guarded, Shared* v = row;
     for (int d = 1; d < 32; d *= 2) if (lane >= d) v[lane] += v[lane - d])
SCAN(selected, Shared* v = row;
     for (int d = 1; d < 32; d *= 2) v[lane] += lane >= d ? v[lane - d] : 0)

// The lanes at work shrink, and then grow again.
SCAN(
    two_sweeps, Shared* v = row; int d = 1; do {
      if ((lane + 1) % (2 * d) != 0) {
        continue;
      }
      v[lane] += v[lane - d];
    } while ((d *= 2) < 32);
    while ((d /= 2) > 0) {
      switch ((lane + 1) % (2 * d) == d) {
        case true:
          v[lane] += v[lane - d];
          [[fallthrough]];
        default:
          break;
      }
    })

struct Row {
  __device__ explicit Row(int* start) : cells{start} {}

  template <class Cell>
  __device__ __noinline__ static int behind(Cell* cell, int lane, int distance) {
    if (lane < distance) {
      return 0;
    }
    return cell[-distance];
  }

  __device__ void add(int lane, int distance) const {
    cells[lane] += behind(cells + lane, lane, distance);
  }

  Shared* cells;
};

SCAN(by_calls, const Row cells(row); for (int d = 1; d < 32; d *= 2) cells.add(lane, d))

// One lane works alone while the others wait for it to reconverge.
SCAN(by_one_lane, Shared* v = row; if (lane == 31) for (int i = 1; i < 32; ++i) v[i] += v[i - 1];
     else v[-1] = 0; const int mine = v[lane]; v[31 - lane] = mine; const int back = row[31 - lane];
     v[lane] = back)

// Branches in functions that do not say `__device__`. The even lanes read what the odd ones stored.

__device__ void through_a_lambda(Shared* v, int lane) {
  const auto exchange = [&] {
    if (lane & 1) {
      v[lane] = lane;
    }
    return v[lane | 1] + (lane & 1);
  };
  v[lane] = exchange();
}
SCAN(in_a_lambda, through_a_lambda(row, lane))

template <class Cell>
constexpr auto exchange(Cell* v, int lane) noexcept -> decltype(+*v) {
  if (lane & 1) {
    v[lane] = lane;
  }
  return v[lane | 1] + (lane & 1);
}
SCAN(in_a_constexpr_function, Shared* v = row; v[lane] = exchange(v, lane))

__device__ void through_a_local_class(Shared* v, int lane) {
  struct Exchange {
    int operator()(Shared* v, int lane) const {
      if (lane & 1) {
        v[lane] = lane;
      }
      return v[lane | 1] + (lane & 1);
    }
  };
  v[lane] = Exchange()(v, lane);
}
SCAN(in_a_local_class, through_a_local_class(row, lane))

__device__ void through_a_statement_expression(Shared* v, int lane) {
  v[lane] = ({
    if (lane & 1) {
      v[lane] = lane;
    }
    v[lane | 1] + (lane & 1);
  });
}
SCAN(in_a_statement_expression, through_a_statement_expression(row, lane))

// The odd lanes read their neighbours in a call, before those store.
__device__ void read_in_a_call(Shared* v, int lane) {
  v[lane] = lane + 2;
  const auto before = [&] { return v[lane - 1]; };
  v[lane] = lane & 1 ? before() : lane + 1;
}
SCAN(stores_after_calls, read_in_a_call(row, lane))

// One lane takes long, but does not poll.
SCAN(after_a_long_loop, Shared* v = row; if (lane == 5) for (int i = 0; i < 100'000; ++i) v[5] += 1;
     v[lane] = v[5] - 100'000 + lane)
SCAN(after_many_reads, Shared* v = row;
     if (lane == 5) for (int i = 0; i < 100'000; ++i) v[5] += v[6]; v[lane] = v[5] - 100'000 + lane)

// A poll that is over says nothing about the loop after it.
SCAN(after_an_earlier_poll, Shared* v = row;
     for (int i = 0; i < 4'000 && atomicAdd(row, 0) == 1; ++i) __syncwarp();
     if (lane == 5) for (int i = 0; i < 100; ++i) v[5] += 1; const int total = v[5];
     v[lane] = total - 100 + lane)

// Lane 0 waits for a later lane, and writes as it does so.
SCAN(after_a_counting_poll, Shared* v = row; if (lane == 0) while (v[31] == 1) v[0] += 1;
     v[lane] = lane + 1)

// Lane 0 holds a semaphore and waits for its turn, while every access of lane 1 changes memory.
__global__ void holds_a_semaphore(int* words) {
  while (atomicAdd(words, 1) >= 0) {
    atomicSub(words, 1);
  }
  Shared* count = words + 1;
  *count = *count + 1;
  atomicSub(words, 1);
}

// These must only survive the marks on statements.
__device__ int twice(int value) { return 2 * value; }
__device__ int (*operations[])(int) = {twice, twice};
__device__ constexpr int kept(int value) {
  if (value > 0) {
    return value;
  }
  return 0;
}
__device__ int awkward(int x) {
  switch (x) {
    case kept(1) ? 1:
      2 : if (x > 9) [[unlikely]] {
        extern __shared__ int dynamic[];
        x = dynamic[0];
      }
      else if (x > 5) goto done;
      else asm volatile("" :: : "memory");
  }
  x = [&] __device__(int step) { return x + step; }(1);
done:
  return x;
}

static_assert([](int value) { return kept(value); }(2) == 2);
template <bool>
struct Base {};
template <class T, int kCount = sizeof(T)>
struct alignas(8) Derived final : Base<(kCount > 1)>, Base<sizeof(T) == 0> {
  constexpr Derived(T first) : cells{first}, count{kCount} { cells[1] = first; }
  T cells[2];
  int count;
};
static_assert(Derived<int>(3).cells[1] == 3);
// In these heads, not every `<` is a bracket.
template <class T>
struct Small : Base<alignof(T) <= 4> {
  int value;
};
template <class... Types>
class [[nodiscard]] Few final : public Base<int{} == 0 && sizeof...(Types) < 3> {
  int value;
};
template <int kCount, int kTwice>
union Pair;
template <int kCount>
union Pair<kCount, (kCount + 1) << 1> {
  int value;
};
static_assert(sizeof(Small<int>) + sizeof(Few<int>) + sizeof(Pair<1, 4>) == 3 * sizeof(int));
#ifndef __clang__
__device__ bool swaps(unsigned* word, int* expected) {
  return __atomic_compare_exchange_n(word, expected, 7, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
#endif
#if __cpp_concepts
template <class T>
concept Adds = requires(T a) { a + a; } && requires { typename Derived<T>; };
template <class T>
constexpr bool negates(T)
  requires(Adds<T>)
{
  return requires(T a) { -a; };
}
static_assert(negates(1));
#endif

__device__ int arrivals(int* count) { return atomicAdd(count, 0); }

__global__ void meet_by_atomics(int* count) {
  if (threadIdx.x == 0) {
    atomicAdd(count, 1);
    for (long tries = 0; tries < 1L << 60; ++tries) {
      if (arrivals(count) == gridDim.x) {
        break;
      }
    }
  }
  __syncthreads();
}

__global__ void meet_by_goto(int* count) {
  atomicAdd(count, threadIdx.x == 0);
again:
  if (*(Shared*)count != gridDim.x) {
    goto again;
  }
}

__global__ void awaits_signal(ringlane::SignalRef signal) {
  signal.wait(ringlane::Until::at_least, 1, 1000);
}

__global__ void counts(int* bins, int rounds) {
  while (rounds-- > 0) {
    atomicAdd(bins + threadIdx.x % 8, 1);
  }
}

__global__ void saxpy(float a, const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = a * x[i] + y[i];
  }
}

__global__ void complex_numbers(int* out) {
  const cuComplex product = cuCmulf(make_cuComplex(1, 2), make_cuFloatComplex(3, 4));
  const cuDoubleComplex quotient = cuCdiv({-5e300, 1e301}, {3e300, 4e300});
  const double parts[] = {cuCrealf(product), cuCimagf(cuConjf(product)), cuCreal(quotient),
                          cuCimag(quotient), cuCabsf(cuCfmaf({1, 2}, {3, 4}, {8, -6}))};
  out[threadIdx.x] = __double2int_rn(parts[threadIdx.x]);
}

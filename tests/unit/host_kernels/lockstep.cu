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

__global__ void counts(int* bins, int rounds) { atomicAdd(bins + threadIdx.x % rounds, 1); }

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

#include "unit.hpp"

static __constant__ int gain;
static __device__ int offset;

namespace {

__device__ int runs;

__global__ void negate(int* value) { *value = -*value; }

}  // namespace

static __global__ void scale(int* value) {
  *value = gain * *value + offset;
  ++runs;
}

static cudaError_t configure(int new_gain, int new_offset) {
  cudaMemcpyToSymbol(gain, &new_gain, sizeof gain);
  cudaMemcpyToSymbol(offset, &new_offset, sizeof offset);
  return cudaGetLastError();
}

static cudaError_t count_runs(int* count) { return cudaMemcpyFromSymbol(count, runs, sizeof runs); }

porting::Unit porting::UNIT() { return {configure, count_runs, scale, negate}; }

#include <ringlane/device/api.cuh>
#include <ringlane/device/clock.cuh>
#include <ringlane/device/stream.cuh>

#include "common.hpp"

using namespace soak;
using ringlane::KernelRef;
using ringlane::QueueRef;
using ringlane::SignalRef;

__device__ u32 first_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u32 stride() { return gridDim.x * blockDim.x; }

/// Reads its inputs backwards, so that it needs what other threads and blocks wrote.
__device__ void follow(u64* table, const Recipe& recipe, u64 key) {
  for (u32 column = first_index(); column < recipe.width; column += stride()) {
    u64 sum = key + table[recipe.row * recipe.width + column];
    for (u32 input = 0; input < recipe.input_count; ++input) {
      sum += table[(recipe.inputs[input] + 1) * recipe.width - 1 - column];
    }
    table[recipe.row * recipe.width + column] = mix(sum);
  }
}

/// Returns false if the word stays below `least` for too long.
__device__ bool await(const volatile u64* word, u64 least, u64 patience_ns) {
  for (const u64 start_ns = ringlane::abi::now_ns(); *word < least;) {
    if (ringlane::abi::now_ns() - start_ns > patience_ns) {
      return false;
    }
  }
  return true;
}

extern "C" {

__global__ void combine(u64* table, Recipe recipe) { follow(table, recipe, recipe.key); }

__global__ void combine_bulky(u64* table, BulkyRecipe bulky) {
  follow(table, bulky.recipe, bulky.recipe.key);
}

/// The key passes through shared memory, and a barrier.
__global__ void combine_together(u64* table, Recipe recipe) {
  __shared__ u64 key;
  if (threadIdx.x == blockDim.x - 1) {
    key = recipe.key;
  }
  __syncthreads();
  follow(table, recipe, key);
}

__global__ void crash(u64*, Recipe) { __trap(); }

__global__ void fold(u64* state, const u64* __restrict__ operand, u64 key) {
  *state = mix(*state + *operand + key);
}

__global__ void accumulate(u64* state, const u64* __restrict__ operand, u64 key) {
  atomicAdd(state, mix(*operand + key));
}

/// Adds mix(n) for each n from `low` up to `high`. It hands halves on while the queue has room.
__global__ void split(QueueRef queue, KernelRef self, u64* sum, u64 low, u64 high) {
  while (high - low > 1) {
    const u64 middle = low + (high - low) / 2;
    if (!queue.submit(self, dim3(1), dim3(1), 0, queue, self, sum, middle, high)) {
      break;
    }
    high = middle;
  }
  for (; low < high; ++low) {
    atomicAdd(sum, mix(low));
  }
}

/// Answers each odd value of `turn` by mixing the ball and adding 1.
__global__ void answer(SignalRef turn, u64* ball, u32 rounds, u64 patience_ns) {
  for (u32 round = 0; round < rounds; ++round) {
    if (!turn.wait(ringlane::Until::at_least, 2 * round + 1, patience_ns)) {
      return;
    }
    *ball = mix(*ball);
    turn.add(1);
  }
}

/// Each block counts itself in, and adds mix(key) to the sum once `expected` blocks have.
__global__ void meet(u64* arrivals, u64 expected, u64* sum, u64 key, u64 patience_ns) {
  if (threadIdx.x == 0) {
    atomicAdd(arrivals, 1ull);
    if (await(arrivals, expected, patience_ns)) {
      atomicAdd(sum, mix(key));
    }
  }
  __syncthreads();
}

__global__ void scramble(const u32* page, u64 bytes, u64 sequence, u64* out, u64 key) {
  for (u32 word = first_index(); word < bytes / sizeof(u32); word += stride()) {
    out[word] = mix(page[word] + sequence + key);
  }
}

__global__ void sift(const u64*, u64, u64 sequence, u64*, ringlane::stream::PageRef page) {
  if (mix(sequence) % 4 == 0) {
    page.reject();
  }
}

/// Its state shows which pages it saw, and in what order.
__global__ void digest(const u64* page, u64, u64, u64* out, u64* state) {
  *state = mix(*state + *page);
  *out = *state;
}

}  // extern "C"

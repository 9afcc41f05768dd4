// Kernels that wait for others, and long ones that do not. None has a way out if it is starved, so
// they are for the CPU alone.
using u64 = unsigned long long;

__device__ u64 read(u64* word) { return atomicAdd(word, 0); }

__device__ void pass_time(u64 duration_ns) {
  for (const u64 end_ns = clock64() + duration_ns; clock64() < end_ns;) {
  }
}

extern "C" {

// Barriers across the grid, which end when `count` blocks have arrived in words[0].

__global__ void meet_by_declaration(u64* words, u64 count) {
  atomicAdd(words, 1);
  while (u64 left = count - min(count, atomicAdd(words, 0))) {
  }
}

__global__ void meet_by_call(u64* words, u64 count) {
  atomicAdd(words, 1);
  for (u64 seen = 0; seen < count; seen = read(words)) {
  }
}

__global__ void meet_with_a_counter(u64* words, u64 count) {
  atomicAdd(words, 1);
  for (u64 seen = 0; seen < count; seen = read(words)) {
    atomicAdd(words + 1, 1);
  }
}

/// Each poll changes the upper part of the word, so none sees the same value as another.
__global__ void meet_without_repeats(u64* words, u64 count) {
  atomicAdd(words, 1);
  for (u64 seen = 0; seen < count; seen = atomicAdd(words, 256) % 256) {
  }
}

/// The usual persistent kernel: one thread polls, and the rest wait for it at barriers.
__global__ void serve_until(u64* words, u64 count) {
  for (bool stops = false; !stops;) {
    stops = __syncthreads_or(threadIdx.x == 0 && read(words) == count);
  }
}

// Each of these takes `duration_ns`.

__global__ void count_for(u64* words, u64 duration_ns) {
  for (const u64 end_ns = clock64() + duration_ns; clock64() < end_ns;) {
    words[2] = atomicAdd(words + 1, 1);
  }
}

__global__ void poll_and_then_work(u64* words, u64 duration_ns) {
  for (int tries = 0; tries < 100'000 && read(words + 1) == 0; ++tries) {
  }
  pass_time(duration_ns);
}

__global__ void work_for(u64*, u64 duration_ns) { pass_time(duration_ns); }

}  // extern "C"

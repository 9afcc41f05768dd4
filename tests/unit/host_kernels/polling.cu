// Loops that poll, and loops that only look as if they did. `words` starts as 1,024 zeros.
#include <cuda/atomic>

using Word = cuda::atomic_ref<int, cuda::thread_scope_device>;

__device__ __noinline__ int read(int* word) { return atomicAdd(word, 0); }

// Thread 0 waits for the first word, which thread 1 sets. In a block of one, the test does.
#define POLL(name, ...)              \
  __global__ void name(int* words) { \
    if (threadIdx.x == 0) {          \
      __VA_ARGS__;                   \
    } else {                         \
      words[0] = 1;                  \
    }                                \
  }

POLL(by_declaration, while (int left = 1 - atomicAdd(words, 0)){})
POLL(by_call, for (int seen = 0; seen < 1; seen = read(words)){})
POLL(by_reference, while (int left = 1 - Word(*words).load()){})
struct Halves {
  short low;
  short high;
};
POLL(by_structure, while (reinterpret_cast<cuda::atomic<Halves>*>(words)->load().low == 0){})
POLL(by_builtin, for (int seen = 0; seen < 1; seen = __atomic_load_n(words, __ATOMIC_RELAXED)){})
POLL(by_failed_swap, for (int seen = 1; !Word(*words).compare_exchange_weak(seen, 2); seen = 1){})
POLL(by_exchange, while (atomicExch(words, 0) == 0){})
POLL(by_cache_hint, while (__ldcv(words) == 0){})
POLL(by_sleeping, while (read(words) == 0) __nanosleep(100))
POLL(by_sweeping, for (unsigned i = 0; read(words + i % 256) == 0; ++i){})
// A loop after a pragma gets no mark.
POLL(with_no_mark, _Pragma("GCC unroll 2") while (read(words) == 0){})

POLL(with_a_counter, while (read(words) == 0) atomicAdd(words + 1, 1))
POLL(with_a_fence, while (words[0] == 0) __threadfence())

POLL(without_repeats, while (atomicAdd(words, 2) % 2 == 0){})

#define WORK(name, count, ...)        \
  __global__ void name(int* words) {  \
    for (int i = 0; i < count; ++i) { \
      __VA_ARGS__;                    \
    }                                 \
  }

WORK(takes_tickets, 100'000, words[1 + atomicAdd(words, 1) % 256] = i)
WORK(finds_a_maximum, 100'000, words[1] = atomicMax(words, -i))
WORK(holds_a_lock, 100'000, while (atomicCAS(words, 0, 1) != 0) {} ++words[1]; words[0] = 0)
WORK(publishes, 100'000, words[0] = i; __threadfence())

// It checks a flag, with some microseconds of arithmetic each time.
__global__ void may_be_stopped(int* words) {
  float value = 0;
  for (int i = 0; i < 20'000 && read(words) == 0; ++i) {
    for (int j = 0; j < 4'000; ++j) {
      value = value * 0.5F + 1;
    }
  }
  words[1] = value;
}

// Makes, from a kernel's address, the functions and the description that the back end uses.
#pragma once

#include "block.cuh"

namespace __ringlane {

#if !defined(__x86_64__)
inline constexpr u32 kX86Level = 0;
#elif defined(__AVX512F__)
inline constexpr u32 kX86Level = 4;
#elif defined(__AVX__)
inline constexpr u32 kX86Level = 3;
#elif defined(__SSE3__)
inline constexpr u32 kX86Level = 2;
#else
inline constexpr u32 kX86Level = 1;
#endif

// In the blocks before this one, blockIdx.x * blockDim.x + threadIdx.x fits in an int.
inline constexpr u32 kNearBlocks = (1U << 31) / abi::kMaxBlock - 1;

/// The first argument of __launch_bounds__.
constexpr u32 max_block(u32 threads, u32 = 0, u32 = 0) { return threads; }

/// Its symbol spells out the types, even those of an extern "C" kernel.
template <class... Parameters>
void signature(Parameters...) {}

template <class T>
constexpr abi::Kind kind_of() {
  if constexpr (kIsPointer<T>) {
    return abi::Kind::pointer;
  } else if constexpr (__is_enum(T)) {
    return kind_of<__underlying_type(T)>();
  } else if constexpr (kIsClass<T>) {
    return abi::Kind::aggregate;
  } else if constexpr (__is_same(T, bool)) {
    return abi::Kind::boolean;
  } else if constexpr (kIsFloating<T>) {
    return abi::Kind::floating;
  } else {
    return T(-1) < T(0) ? abi::Kind::signed_integer : abi::Kind::unsigned_integer;
  }
}

/// Each argument lies at the next multiple of its alignment.
template <class... Parameters>
constexpr u32 offset_of(u32 index) {
  const u32 sizes[] = {sizeof(Parameters)...};
  const u32 alignments[] = {alignof(Parameters)...};
  u32 offset = 0;
  for (u32 i = 0;; offset += sizes[i++]) {
    offset = (offset + alignments[i] - 1) / alignments[i] * alignments[i];
    if (i == index) {
      return offset;
    }
  }
}

template <class T>
inline T load_argument(const void* arguments, u32 offset) {
  alignas(T) unsigned char bytes[sizeof(T)];
  __builtin_memcpy(bytes, static_cast<const char*>(arguments) + offset, sizeof(T));
  return *reinterpret_cast<T*>(bytes);
}

template <u32... indices>
struct Indices {};

template <auto kernel, class Sequence, class... Parameters>
struct Entry;

template <auto kernel, u32... indices, class... Parameters>
struct Entry<kernel, Indices<indices...>, Parameters...> {
  static constexpr abi::Parameter kParameters[sizeof...(Parameters) + 1] = {
      {sizeof(Parameters), offset_of<Parameters...>(indices), kind_of<Parameters>()}...};

  __attribute__((noinline)) static void run_thread(const void* arguments, abi::Extent thread) {
    threadIdx = {thread.x, thread.y, thread.z};
    kernel(load_argument<Parameters>(arguments, kParameters[indices].offset_bytes)...);
  }

  // If the kernel never waits, the compiler sees that block_is_split stays false, and what is left
  // is a loop that it can vectorise. The loop counts the global index as an int, because the usual
  // blockIdx.x * blockDim.x + threadIdx.x then folds to the counter, which cannot wrap.
  static void run_block(abi::Extent threads, Parameters&... arguments) {
    const u32 first = blockIdx.x * blockDim.x;
    const int last = first + threads.x;
    for (u32 z = 0; z < threads.z; ++z) {
      for (u32 y = 0; y < threads.y; ++y) {
        block_is_split = false;
        threadIdx = {0, y, z};
        for (int index = first; index < last; ++index) {
          threadIdx.x = index - first;
#ifdef __RINGLANE_LOCKSTEP__
          in_lockstep = false;  // Known here, it removes the marks on statements.
#endif
          kernel(arguments...);
          if (block_is_split) {
            runtime->join();
            return;
          }
        }
      }
    }
  }

  static void run_range(const abi::Launch& launch, u64 first, u64 last, Parameters... arguments) {
    const abi::Extent blocks = launch.blocks;
    const abi::Extent threads = launch.threads;
    if (threads.x == 0 || threads.x > abi::kMaxBlock) {
      return;  // Never so, but the bounds tell the compiler that indices do not wrap.
    }
    abi::Extent block{static_cast<u32>(first), 0, 0};
    if (first >= blocks.x) {
      const u64 row = first / blocks.x;
      block = {u32(first % blocks.x), u32(row % blocks.y), u32(row / blocks.y)};
    }
    for (u64 left = last - first; left != 0; --left) {
      gridDim = {blocks.x, blocks.y, blocks.z};
      blockDim = {threads.x, threads.y, threads.z};
      blockIdx = {block.x, block.y, block.z};
      if (block.x < kNearBlocks && !launch.in_lockstep) {
        run_block(threads, arguments...);
      } else {
        block_is_split = true;
        in_lockstep = launch.in_lockstep;
        runtime->split(0);
        run_thread(launch.arguments, {0, 0, 0});
        runtime->join();
      }
      if (++block.x == blocks.x) {
        block.x = 0;
        if (++block.y == blocks.y) {
          block.y = 0;
          ++block.z;
        }
      }
    }
  }

  __attribute__((flatten)) static void run_blocks(const abi::Launch& launch, u64 first, u64 last) {
    run_range(launch, first, last,
              load_argument<Parameters>(launch.arguments, kParameters[indices].offset_bytes)...);
  }

  static abi::Addresses addresses() {
    return {reinterpret_cast<const void*>(kernel),
            reinterpret_cast<const void*>(&signature<Parameters...>)};
  }

  static constexpr abi::Kernel kKernel{run_blocks, run_thread, addresses, kParameters,
                                       sizeof...(Parameters)};
};

template <auto kernel, class... Parameters, u32... indices>
constexpr const abi::Kernel* describe(void (*function)(Parameters...), Indices<indices...>) {
  if constexpr (sizeof...(indices) < sizeof...(Parameters)) {
    return describe<kernel>(function, Indices<indices..., sizeof...(indices)>{});
  } else {
    return &Entry<kernel, Indices<indices...>, Parameters...>::kKernel;
  }
}

template <auto kernel>
inline constexpr const abi::Kernel* kEntry = describe<kernel>(kernel, Indices<>{});

template <const abi::Kernel*... kernels>
inline constexpr const abi::Kernel* kEntries[] = {kernels..., nullptr};

template <const abi::Kernel*... kernels>
constexpr abi::Module make_module() {
  return {abi::kVersion, kX86Level, &runtime, kEntries<kernels...>, sizeof...(kernels)};
}

}  // namespace __ringlane

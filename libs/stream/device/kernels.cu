// The built-in stages, and the copy that a pipeline puts around them. A CPU gives each block
// one thread, which then walks through the block's share in order.
#include <ringlane/device/api.cuh>
#include <ringlane/device/stream.cuh>

using namespace ringlane;
using namespace ringlane::abi;
using ringlane::stream::PageRef;

namespace {

constexpr u32 kChunkBytes = sizeof(uint4);

/// The chunks that one block works on. A page has at most 2^30 bytes.
struct Share {
  u32 begin;
  u32 end;
};

__device__ __forceinline__ Share share_of(u64 bytes, u32 block, u32 blocks) {
  const u32 chunks = static_cast<u32>(bytes / kChunkBytes);
  const u32 each = (chunks + blocks - 1) / blocks;
  return {min(block * each, chunks), min((block + 1) * each, chunks)};
}

/// Calls `visit(index, chunk)` for this thread's whole chunks. It keeps kDepth loads in flight, as
/// each may have to cross PCIe.
template <u32 kDepth, class Visit>
__device__ __forceinline__ void for_each_chunk(const u8* page, Share share, Visit visit) {
  for (u32 first = share.begin + threadIdx.x; first < share.end; first += kDepth * blockDim.x) {
    uint4 chunks[kDepth];
#pragma unroll
    for (u32 step = 0; step < kDepth; ++step) {
      const u32 index = first + step * blockDim.x;
      chunks[step] = index < share.end ? reinterpret_cast<const uint4*>(page)[index] : uint4{};
    }
#pragma unroll
    for (u32 step = 0; step < kDepth; ++step) {
      if (const u32 index = first + step * blockDim.x; index < share.end) {
        visit(index, chunks[step]);
      }
    }
  }
}

/// Calls `visit(index)` for this thread's elements of T that come after the last whole chunk.
template <class T, class Visit>
__device__ __forceinline__ void for_each_leftover(u64 bytes, u32 block, Visit visit) {
  const u32 end = block == 0 ? static_cast<u32>(bytes / sizeof(T)) : 0;
  const u32 begin = static_cast<u32>(bytes / kChunkBytes * kChunkBytes / sizeof(T));
#pragma unroll 1
  for (u32 index = begin + threadIdx.x; index < end; index += blockDim.x) {
    visit(index);
  }
}

#ifdef __CUDA_ARCH__
constexpr u32 kWarp = 32;
constexpr u32 kSmallBlock = 128;

__device__ __forceinline__ u32 sum_over_warp(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0U, value);
#else
  for (u32 step = kWarp / 2; step != 0; step /= 2) {
    value += __shfl_xor_sync(~0U, value, step);
  }
  return value;
#endif
}

/// Each `value` is below 2^48.
__device__ __forceinline__ u64 sum_over_warp(u64 value) {
  constexpr u32 kHalfBits = 24;
  const u32 low = sum_over_warp(static_cast<u32>(value) & ((1U << kHalfBits) - 1));
  return (u64{sum_over_warp(static_cast<u32>(value >> kHalfBits))} << kHalfBits) + low;
}
#endif

/// Returns true in one thread of the grid, which gets the sum of every thread's `value`.
__device__ __forceinline__ bool sum_over_grid(const PageRef& ref, u64& value) {
#ifdef __CUDA_ARCH__
  __shared__ u64 sums[kWarp];
  value = sum_over_warp(value);
  if (blockDim.x > kWarp) {
    sums[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = sum_over_warp(threadIdx.x < blockDim.x / kWarp ? sums[threadIdx.x] : 0);
  }
#endif
  return threadIdx.x == 0 && ref.sum_over_blocks(value);
}

__device__ __forceinline__ u32 sum_of_bytes(uint4 chunk) {
#ifdef __CUDA_ARCH__
  // NVRTC declares __dp4a only from 12.3 on.
  const auto add_bytes = [](u32 word, u32 sum) {
    asm("dp4a.u32.u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
    return sum;
  };
  return add_bytes(chunk.x, add_bytes(chunk.y, 0)) + add_bytes(chunk.z, add_bytes(chunk.w, 0));
#else
  constexpr u64 kEvenBytes = 0x00ff00ff00ff00ff;
  u64 halves[2];
  memcpy(halves, &chunk, sizeof chunk);
  const u64 quarters = (halves[0] & kEvenBytes) + (halves[0] >> 8 & kEvenBytes) +
                       (halves[1] & kEvenBytes) + (halves[1] >> 8 & kEvenBytes);
  return quarters * 0x0001000100010001 >> 48;  // Adds up the four quarters in the top one.
#endif
}

template <class Pixel>
__device__ __forceinline__ void veto(const u8* page, u64 bytes, u64 sequence, const PageRef& ref,
                                     float threshold, u64 min_pixels) {
  u32 mine = 0;
  for_each_chunk<8>(page, share_of(bytes, ref.block(), ref.blocks()), [&](u32, uint4 chunk) {
    Pixel pixels[kChunkBytes / sizeof(Pixel)];
    memcpy(pixels, &chunk, sizeof chunk);
#pragma unroll
    for (const Pixel pixel : pixels) {
      mine += pixel > threshold;
    }
  });
  for_each_leftover<Pixel>(bytes, ref.block(), [&](u32 index) {
    mine += reinterpret_cast<const Pixel*>(page)[index] > threshold;
  });
  if (u64 count = mine; sum_over_grid(ref, count)) {
    ref.reply(2 * (sequence + 1) + (count >= min_pixels));
    if (count < min_pixels) {
      ref.reject();
    }
  }
}

constexpr u32 kModulePixels = 512 * 1024;
constexpr u32 kPacketPixels = 4096;
constexpr u32 kChunkPixels = kChunkBytes / sizeof(unsigned short);

struct alignas(16) Floats {
  float at[kChunkPixels];
};

}  // namespace

extern "C" __global__ void checksum(const u8* page, u64 bytes, u64, u64* out, PageRef ref) {
  u64 sum = 0;
  for_each_chunk<8>(page, share_of(bytes, ref.block(), ref.blocks()),
                    [&](u32, uint4 chunk) { sum += sum_of_bytes(chunk); });
  for_each_leftover<u8>(bytes, ref.block(), [&](u32 index) { sum += page[index]; });
  if (sum_over_grid(ref, sum)) {
    ref.reply(sum);
    *out = sum;
  }
}

#ifdef __CUDA_ARCH__
/// The same for one block of kSmallBlock threads, whose every instruction adds to a small page's
/// latency. Whole rounds have a loop of their own: to save a register, ptxas makes a load that has
/// a condition wait for the one before, which doubles the trips over PCIe.
extern "C" __global__ void __launch_bounds__(kSmallBlock)
    checksum_small(const u8* page, u64 bytes, u64, u64* out, PageRef ref) {
  __shared__ u64 sums[kSmallBlock / kWarp];
  const uint4* chunks = reinterpret_cast<const uint4*>(page) + threadIdx.x;
  const u32 whole = static_cast<u32>(bytes / kChunkBytes);
  u64 sum = 0;
  u32 first = 0;
#pragma unroll 1
  for (; first + 2 * kSmallBlock <= whole; first += 2 * kSmallBlock) {
    const uint4 low = chunks[first];
    const uint4 high = chunks[first + kSmallBlock];
    sum += sum_over_warp(sum_of_bytes(low) + sum_of_bytes(high));
  }
  if (first * kChunkBytes != static_cast<u32>(bytes)) {
    u32 rest = threadIdx.x < bytes % kChunkBytes ? page[whole * kChunkBytes + threadIdx.x] : 0;
#pragma unroll 1
    for (; first + threadIdx.x < whole; first += kSmallBlock) {
      rest += sum_of_bytes(chunks[first]);
    }
    sum += sum_over_warp(rest);
  }
  sums[threadIdx.x / kWarp] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    sum = 0;
    for (const u64 part : sums) {
      sum += part;
    }
    ref.reply(sum);
    *out = sum;
  }
}
#endif

extern "C" __global__ void jungfrau(const u8* page, u64 bytes, u64, Floats* out, PageRef ref,
                                    const float* pedestal, const float* gain) {
  constexpr u32 kAdcBits = 14;
  constexpr u32 kUnassigned = 2;  // The codes of gains 0, 1 and 2 are 0, 1 and 3.
  const float nan = __int_as_float(0x7fc00000);
  const u32 present = static_cast<u32>(bytes / sizeof(unsigned short));
  const Share share = share_of(kModulePixels * sizeof(unsigned short), ref.block(), ref.blocks());
  for (u32 index = share.begin + threadIdx.x; index < share.end; index += blockDim.x) {
    const u32 first = index * kChunkPixels;
    const u32 end = ref.missing(first / kPacketPixels) ? 0 : present;
    // Pages are padded to whole chunks. Most pixels have gain 0, so its tables are read meanwhile.
    const uint4 chunk = first < end ? reinterpret_cast<const uint4*>(page)[index] : uint4{};
    Floats pedestals = reinterpret_cast<const Floats*>(pedestal)[index];
    Floats gains = reinterpret_cast<const Floats*>(gain)[index];
    unsigned short raw[kChunkPixels];
    memcpy(raw, &chunk, sizeof chunk);
#pragma unroll
    for (u32 pixel = 0; pixel < kChunkPixels; ++pixel) {
      if (const u32 table = (raw[pixel] >> kAdcBits) - (raw[pixel] >> 15); table != 0) {
        pedestals.at[pixel] = pedestal[table * kModulePixels + first + pixel];
        gains.at[pixel] = gain[table * kModulePixels + first + pixel];
      }
    }
    Floats energies;
#pragma unroll
    for (u32 pixel = 0; pixel < kChunkPixels; ++pixel) {
      const float adc = raw[pixel] & ((1U << kAdcBits) - 1);
      const float energy = (adc - pedestals.at[pixel]) / gains.at[pixel];
      const bool known = first + pixel < end && raw[pixel] >> kAdcBits != kUnassigned;
      energies.at[pixel] = known ? energy : nan;
    }
    out[index] = energies;
  }
}

extern "C" __global__ void veto_uint8(const u8* page, u64 bytes, u64 sequence, u8*, PageRef ref,
                                      float threshold, u64 min_pixels) {
  veto<u8>(page, bytes, sequence, ref, threshold, min_pixels);
}

extern "C" __global__ void veto_uint16(const u8* page, u64 bytes, u64 sequence, u8*, PageRef ref,
                                       float threshold, u64 min_pixels) {
  veto<unsigned short>(page, bytes, sequence, ref, threshold, min_pixels);
}

extern "C" __global__ void veto_float32(const u8* page, u64 bytes, u64 sequence, u8*, PageRef ref,
                                        float threshold, u64 min_pixels) {
  veto<float>(page, bytes, sequence, ref, threshold, min_pixels);
}

extern "C" __global__ void copy_page(const u8* page, u64 bytes, u64, u8* out) {
  for_each_chunk<4>(page, share_of(bytes, blockIdx.x, gridDim.x),
                    [&](u32 index, uint4 chunk) { reinterpret_cast<uint4*>(out)[index] = chunk; });
  for_each_leftover<u8>(bytes, blockIdx.x, [&](u32 index) { out[index] = page[index]; });
}

// The built-in stages in OpenCL C 1.2, and the kernels that a pipeline puts between stages. Its
// work-groups cannot tell which of them ends last, so a stage that replies with a sum is one group.
#include <ringlane/device/stream.cl>

#define MAX_GROUP 256
#define CHUNK_BYTES 16

#define MODULE_PIXELS (512 * 1024)
#define PACKET_PIXELS 4096
#define ADC_BITS 14
#define UNASSIGNED_GAIN 2  // The codes of gains 0, 1 and 2 are 0, 1 and 3.

/// Gives the first work-item the sum of every work-item's `value`.
static ulong sum_over_group(__local ulong* sums, ulong value) {
  sums[get_local_id(0)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint others_end = get_local_id(0) == 0 ? get_local_size(0) : 0;
  for (uint other = 1; other < others_end; ++other) {
    value += sums[other];
  }
  return value;
}

static uint sum_of_bytes(uint4 chunk) {
  const uint4 pairs = (chunk & 0x00ff00ffU) + (chunk >> 8 & 0x00ff00ffU);
  const uint halves = pairs.x + pairs.y + pairs.z + pairs.w;
  return (halves & 0xffffU) + (halves >> 16);
}

__kernel void checksum(__global const uchar* page, ulong bytes, ulong sequence, __global ulong* out,
                       __global PageRef* ref) {
  __local ulong sums[MAX_GROUP];
  const uint chunks = bytes / CHUNK_BYTES;
  ulong sum = 0;
  for (uint index = get_local_id(0); index < chunks; index += get_local_size(0)) {
    sum += sum_of_bytes(((__global const uint4*)page)[index]);
  }
  for (uint at = chunks * CHUNK_BYTES + get_local_id(0); at < bytes; at += get_local_size(0)) {
    sum += page[at];
  }
  sum = sum_over_group(sums, sum);
  if (get_local_id(0) == 0) {
    page_reply(ref, sum);
    *out = sum;
  }
}

/// A work-item for each pixel.
__kernel void jungfrau(__global const ushort* page, ulong bytes, ulong sequence,
                       __global float* out, __global const PageRef* ref,
                       __global const float* pedestal, __global const float* gain) {
  const uint pixel = get_global_id(0);
  const bool present = pixel < bytes / sizeof(ushort) && !page_missing(ref, pixel / PACKET_PIXELS);
  const uint raw = present ? page[pixel] : UNASSIGNED_GAIN << ADC_BITS;
  const uint code = raw >> ADC_BITS;
  const uint at = min(code, 2U) * MODULE_PIXELS + pixel;
  const float adc = raw & ((1U << ADC_BITS) - 1);
  out[pixel] = code == UNASSIGNED_GAIN ? NAN : (adc - pedestal[at]) / gain[at];
}

/// The host compiles it for one type of pixel at a time.
__kernel void veto(__global const PIXEL* page, ulong bytes, ulong sequence, __global uchar* out,
                   __global PageRef* ref, float threshold, ulong min_pixels) {
  __local ulong sums[MAX_GROUP];
  ulong count = 0;
  for (uint at = get_local_id(0); at < bytes / sizeof(PIXEL); at += get_local_size(0)) {
    count += page[at] > threshold ? 1 : 0;
  }
  count = sum_over_group(sums, count);
  if (get_local_id(0) == 0) {
    page_reply(ref, 2 * (sequence + 1) + (count >= min_pixels ? 1 : 0));
    if (count < min_pixels) {
      page_reject(ref);
    }
  }
}

__kernel void copy_page(__global const uchar* page, ulong bytes, ulong sequence,
                        __global uchar* out) {
  const uint chunks = bytes / CHUNK_BYTES;
  for (uint index = get_global_id(0); index < chunks; index += get_global_size(0)) {
    ((__global uint4*)out)[index] = ((__global const uint4*)page)[index];
  }
  for (uint at = chunks * CHUNK_BYTES + get_global_id(0); at < bytes; at += get_global_size(0)) {
    out[at] = page[at];
  }
}

/// One store of 64 bits, which a copy does not promise.
__kernel void write_register(__global volatile ulong* bar, ulong offset_bytes, ulong value) {
  bar[offset_bytes / sizeof *bar] = value;
}

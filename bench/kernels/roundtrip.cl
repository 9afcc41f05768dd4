// The kernel of `ringlane-bench roundtrip`, in OpenCL C 1.2.

/// Counts the words that do not follow from `first`. Then, unless `address` is 0, it queues the
/// next page with the engine.
__kernel void take_page(__global const uint* page, uint words, uint first, __global uint* wrong,
                        __global volatile ulong* bar, ulong offset_bytes, ulong address) {
  uint mine = 0;
  for (uint index = get_local_id(0); index < words; index += get_local_size(0)) {
    mine += page[index] != first + index;
  }
  if (mine != 0) {
    atomic_add(wrong, mine);
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) == 0 && address != 0) {
    bar[offset_bytes / sizeof *bar] = address;
  }
}

// Copies a stage's input to its output, so that the host can record it.
__kernel void pass_on(__global const uchar* page, ulong bytes, ulong sequence,
                      __global uchar* out) {
  for (uint byte = get_global_id(0); byte < bytes; byte += get_global_size(0)) {
    out[byte] = page[byte];
  }
}

// Copies a stage's input to its output, so that the host can record it. Both are aligned to 16.
extern "C" __global__ void pass_on(const unsigned char* page, unsigned long long bytes,
                                   unsigned long long, unsigned char* out) {
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned threads = gridDim.x * blockDim.x;
  const unsigned chunks = static_cast<unsigned>(bytes / sizeof(uint4));
  for (unsigned chunk = first; chunk < chunks; chunk += threads) {
    reinterpret_cast<uint4*>(out)[chunk] = reinterpret_cast<const uint4*>(page)[chunk];
  }
  for (unsigned byte = chunks * sizeof(uint4) + first; byte < bytes; byte += threads) {
    out[byte] = page[byte];
  }
}

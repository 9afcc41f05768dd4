#include <ringlane/device/api.cuh>

struct Pair {
  int whole;
  float part;
};

__device__ int offsets[2] = {3, 4};

extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = a * x[i] + y[i];
  }
}

extern "C" __global__ void increment(int* counter, int amount) { *counter += amount; }

extern "C" __global__ void echo(double* out, signed char small, unsigned long long large,
                                float single, bool flag, Pair pair, const int* maybe) {
  out[0] = small;
  out[1] = large;
  out[2] = single;
  out[3] = flag;
  out[4] = pair.whole + pair.part;
  out[5] = maybe != nullptr ? *maybe : offsets[1];
}

extern "C" __global__ void swap_parts(float2* values) {
  *values = make_float2(values->y, values->x);
}

extern "C" __global__ void extents(unsigned* out) {
  out[0] = gridDim.x * 100 + gridDim.y * 10 + gridDim.z;
  out[1] = blockDim.x * 100 + blockDim.y * 10 + blockDim.z;
}

extern "C" __global__ void announce(ringlane::SignalRef signal) { signal.add(5); }

// A stage. Its page is `bytes / 4` floats.
extern "C" __global__ void scale(const unsigned char* page, unsigned long long bytes,
                                 unsigned long long, unsigned char* out, float factor,
                                 const float* offset) {
  for (unsigned i = threadIdx.x; i < bytes / sizeof(float); i += blockDim.x) {
    reinterpret_cast<float*>(out)[i] = reinterpret_cast<const float*>(page)[i] * factor + *offset;
  }
}

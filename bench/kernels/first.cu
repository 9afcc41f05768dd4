// The one kernel of the case cold-start.

extern "C" __global__ void first(unsigned* values) {
  values[threadIdx.x] = values[threadIdx.x] * 1664525u + 1013904223u;
}

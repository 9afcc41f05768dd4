// Those of the kernels in kernels.cu that OpenCL C can express.

kernel void nothing() {}

kernel void advance(global ulong* state, ulong value) { *state = *state * 31 + value; }

kernel void scale(global const int* in, char factor, global int* out) {
  out[get_global_id(0)] = factor * in[get_global_id(0)];
}

kernel void combine(global ulong* words, int to, int left, int right) {
  words[to] = words[left] * 31 + words[right] + to;
}

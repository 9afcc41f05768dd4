// Those of the kernels in kernels.cu that OpenCL C can express.

kernel void saxpy(float a, global const float* x, global float* y, int n) {
  const int i = get_global_id(0);
  if (i < n) {
    y[i] = a * x[i] + y[i];
  }
}

kernel void advance(global ulong* state, ulong value) { *state = *state * 31 + value; }

kernel void add_up(global const ulong* words, global ulong* sum, uchar count) {
  for (int i = 0; i < count; ++i) {
    *sum += words[i];
  }
}

kernel void locate(global uint* out) {
  out[(get_global_id(2) * 4 + get_global_id(1)) * 6 + get_global_id(0)] =
      100 * get_group_id(2) + 10 * get_group_id(1) + get_group_id(0);
}

kernel void mirror(global uint* words, local uint* dynamic) {
  local uint fixed[64];
  const uint i = get_local_id(0);
  fixed[i] = 1000 * i;
  dynamic[i] = words[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  words[i] = dynamic[63 - i] + fixed[63 - i];
}

kernel void count_in(global uint* cube) {
  atomic_inc(&cube[(get_global_id(2) * 16 + get_global_id(1)) * 16 + get_global_id(0)]);
}

kernel void sum_indices(uchar first, global uint* sums) {
  local uint sum;
  if (get_local_id(0) == 0) {
    sum = first;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  atomic_add(&sum, get_global_id(0));
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    sums[get_group_id(0)] = sum;
  }
}

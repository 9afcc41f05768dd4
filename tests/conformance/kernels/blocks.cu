// Kernels whose threads meet at barriers and share memory.

__global__ void reduce_tree(const int* in, int n, int* total) {
  __shared__ int partial[256];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  partial[threadIdx.x] = i < n ? in[i] : 0;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) {
      partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    atomicAdd(total, partial[0]);
  }
}

__global__ void dot_products(const float* a, const float* b, float* per_block) {
  extern __shared__ float products[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  products[threadIdx.x] = a[i] * b[i];
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    if (threadIdx.x % (2 * step) == 0 && threadIdx.x + step < blockDim.x) {
      products[threadIdx.x] += products[threadIdx.x + step];
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    per_block[blockIdx.x] = products[0];
  }
}

__global__ void __launch_bounds__(1024) arg_max(const int* in, int* per_block) {
  __shared__ int best[1024];
  const int t = threadIdx.x;
  best[t] = blockIdx.x * 1024 + t;
  __syncthreads();
#pragma unroll
  for (int half = 512; half > 0; half /= 2) {
    if (t < half && in[best[t + half]] > in[best[t]]) {
      best[t] = best[t + half];
    }
    __syncthreads();
  }
  if (t == 0) {
    per_block[blockIdx.x] = best[0];
  }
}

__device__ unsigned int blocks_done = 0;

/// The last block to finish adds up what all of them found.
__global__ void reduce_in_last_block(const int* in, volatile int* per_block, int* total) {
  __shared__ int sum;
  __shared__ bool last;
  if (threadIdx.x == 0) {
    sum = 0;
  }
  __syncthreads();
  atomicAdd(&sum, in[blockIdx.x * blockDim.x + threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) {
    per_block[blockIdx.x] = sum;
    __threadfence();
    last = atomicInc(&blocks_done, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (last && threadIdx.x < gridDim.x) {
    atomicAdd(total, per_block[threadIdx.x]);
  }
}

__global__ void scan_hillis_steele(const int* in, int* out) {
  extern __shared__ int halves[];
  const int t = threadIdx.x;
  int* from = halves;
  int* to = halves + blockDim.x;
  from[t] = in[t];
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    to[t] = from[t] + (t >= step ? from[t - step] : 0);
    __syncthreads();
    int* const written = to;
    to = from;
    from = written;
  }
  out[t] = from[t];
}

/// An exclusive scan of two values for each thread.
__global__ void scan_blelloch(const int* in, int* out) {
  __shared__ int tree[512];
  const int t = threadIdx.x;
  const int n = 2 * blockDim.x;
  tree[2 * t] = in[2 * t];
  tree[2 * t + 1] = in[2 * t + 1];
  for (int span = 1; span < n; span *= 2) {
    __syncthreads();
    const int right = 2 * span * (t + 1) - 1;
    if (right < n) {
      tree[right] = right == n - 1 && 2 * span == n ? 0 : tree[right] + tree[right - span];
    }
  }
  for (int span = n / 2; span > 0; span /= 2) {
    __syncthreads();
    const int right = 2 * span * (t + 1) - 1;
    if (right < n) {
      const int left = tree[right - span];
      tree[right - span] = tree[right];
      tree[right] += left;
    }
  }
  __syncthreads();
  out[2 * t] = tree[2 * t];
  out[2 * t + 1] = tree[2 * t + 1];
}

__global__ void histogram_shared(const unsigned char* bytes, int n, unsigned* bins) {
  __shared__ unsigned counts[256];
  for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) {
    counts[bin] = 0;
  }
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    atomicAdd(&counts[bytes[i]], 1u);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) {
    atomicAdd(&bins[bin], counts[bin]);
  }
}

constexpr int kTile = 16;

__global__ void __launch_bounds__(256, 2)
    multiply_tiled(const float* __restrict__ a, const float* __restrict__ b, int n, float* c) {
  __shared__ float a_tile[kTile][kTile];
  __shared__ float b_tile[kTile][kTile];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * kTile + y;
  const int column = blockIdx.x * kTile + x;
  float sum = 0.0f;
  for (int base = 0; base < n; base += kTile) {
    a_tile[y][x] = row < n && base + x < n ? a[row * n + base + x] : 0.0f;
    b_tile[y][x] = column < n && base + y < n ? b[(base + y) * n + column] : 0.0f;
    __syncthreads();
    for (int k = 0; k < kTile; ++k) {
      sum += a_tile[y][k] * b_tile[k][x];
    }
    __syncthreads();
  }
  if (row < n && column < n) {
    c[row * n + column] = sum;
  }
}

__global__ void transpose(const float* in, int width, int height, float* out) {
  __shared__ float tile[32][33];
  for (int y = threadIdx.y; y < 32; y += blockDim.y) {
    tile[y][threadIdx.x] = in[(blockIdx.y * 32 + y) * width + blockIdx.x * 32 + threadIdx.x];
  }
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += blockDim.y) {
    out[(blockIdx.x * 32 + y) * height + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][y];
  }
}

__constant__ int taps[7] = {1, -2, 3, 5, 3, -2, 1};

/// `in` has three more values than `out` at each end.
__global__ void convolve_with_halo(const int* in, int* out) {
  extern __shared__ int window[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  window[threadIdx.x] = in[i];
  if (threadIdx.x < 6) {
    window[blockDim.x + threadIdx.x] = in[i + blockDim.x];
  }
  __syncthreads();
  int sum = 0;
  for (int k = 0; k < 7; ++k) {
    sum += taps[k] * window[threadIdx.x + k];
  }
  out[i] = sum;
}

/// Jacobi sweeps over a square of 18 by 18, whose edge is fixed.
__global__ void relax(int sweeps, double* field) {
  __shared__ double u[18][18];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const bool inside = x > 0 && x < 17 && y > 0 && y < 17;
  double value = field[y * 18 + x];
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    u[y][x] = value;
    __syncthreads();
    if (inside) {
      value = 0.25 * (u[y][x - 1] + u[y][x + 1] + u[y - 1][x] + u[y + 1][x]);
    }
    __syncthreads();
  }
  field[y * 18 + x] = value;
}

__global__ void bitonic_sort(int* values) {
  __shared__ int keys[1024];
  const unsigned t = threadIdx.x;
  keys[t] = values[t];
  __syncthreads();
  for (unsigned run = 2; run <= blockDim.x; run *= 2) {
    for (unsigned gap = run / 2; gap > 0; gap /= 2) {
      const unsigned partner = t ^ gap;
      if (partner > t && (keys[t] > keys[partner]) == ((t & run) == 0)) {
        const int mine = keys[t];
        keys[t] = keys[partner];
        keys[partner] = mine;
      }
      __syncthreads();
    }
  }
  values[t] = keys[t];
}

__device__ bool order_pair(int* values, int left, int n) {
  if (left + 1 >= n || values[left] <= values[left + 1]) {
    return false;
  }
  const int larger = values[left];
  values[left] = values[left + 1];
  values[left + 1] = larger;
  return true;
}

/// Works in global memory, and goes on until a vote finds nothing left to swap.
__global__ void odd_even_sort(int n, int* values) {
  bool swapped;
  do {
    swapped = order_pair(values, 2 * threadIdx.x, n);
    __syncthreads();
    swapped |= order_pair(values, 2 * threadIdx.x + 1, n);
  } while (__syncthreads_or(swapped));
}

__global__ void reverse_after_return(int n, int* values) {
  __shared__ int staged[256];
  const int first = blockIdx.x * blockDim.x;
  if (first + threadIdx.x >= n) {
    return;
  }
  staged[threadIdx.x] = values[first + threadIdx.x];
  __syncthreads();
  const int count = min(n - first, static_cast<int>(blockDim.x));
  values[first + threadIdx.x] = staged[count - 1 - threadIdx.x];
}

/// Threads that have returned take no part in the three votes.
__global__ void vote_after_return(const int* values, int n, int* out) {
  if (threadIdx.x >= n) {
    return;
  }
  const int odd = __syncthreads_count(values[threadIdx.x] & 1);
  const int everyone = __syncthreads_count(1);
  const int all_inside = __syncthreads_and(threadIdx.x < n);
  const int any_outside = __syncthreads_or(values[threadIdx.x] < 0);
  int* mine = out + 4 * threadIdx.x;
  mine[0] = odd;
  mine[1] = everyone;
  mine[2] = all_inside != 0;
  mine[3] = any_outside != 0;
}

/// Half of the threads leave in each round.
__global__ void reduce_and_leave(const int* in, int* per_block) {
  __shared__ int partial[256];
  partial[threadIdx.x] = in[blockIdx.x * blockDim.x + threadIdx.x];
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x >= half) {
      return;
    }
    partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  per_block[blockIdx.x] = partial[0];
}

__device__ __noinline__ int take_from_next(int value, int count) {
  __shared__ int passed[128];
  passed[threadIdx.x] = value;
  __syncthreads();
  const int taken = passed[(threadIdx.x + 1) % count];
  __syncthreads();
  return taken;
}

__global__ void rotate_in_calls(int count, int places, int* values) {
  if (threadIdx.x >= count) {
    return;
  }
  int value = values[threadIdx.x];
  for (int place = 0; place < places; ++place) {
    value = take_from_next(value, count);
  }
  values[threadIdx.x] = value;
}

__global__ void both_kinds_of_shared(const int* in, double* out) {
  __shared__ char small[67];
  extern __shared__ double large[];
  const int t = threadIdx.x;
  const int base = blockIdx.x * blockDim.x;
  small[t] = static_cast<char>(in[base + t] & 63);
  large[t] = in[base + t];
  __syncthreads();
  out[base + t] = large[blockDim.x - 1 - t] + small[(t + 1) % blockDim.x];
}

/// Writes by how much each array is off its alignment.
__global__ void aligned_arrays(int* out) {
  __shared__ char odd[3];
  __shared__ __align__(64) char first[70];
  __shared__ __align__(128) char second[130];
  const char* arrays[] = {odd, first, second};
  const unsigned alignments[] = {1, 64, 128};
  // The compiler would take the alignment on trust, if it knew which array this is.
  const int which = threadIdx.x;
  out[3 * blockIdx.x + which] =
      reinterpret_cast<unsigned long long>(arrays[which]) % alignments[which];
}

/// Uses 40 KiB, so that it and the other kernels cannot each have shared memory of their own.
__global__ void reverse_large(int* values) {
  constexpr int kCount = 10240;
  __shared__ int staged[kCount];
  int* mine = values + blockIdx.x * kCount;
  for (int i = threadIdx.x; i < kCount; i += blockDim.x) {
    staged[i] = mine[i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kCount; i += blockDim.x) {
    mine[i] = staged[kCount - 1 - i];
  }
}

/// For a block of 5 by 3 by 7.
__global__ void mirror_box(int* values) {
  __shared__ int box[7][3][5];
  int* mine = values + blockIdx.z * 105 + (threadIdx.z * 3 + threadIdx.y) * 5 + threadIdx.x;
  box[threadIdx.z][threadIdx.y][threadIdx.x] = *mine;
  __syncthreads();
  *mine = box[6 - threadIdx.z][2 - threadIdx.y][4 - threadIdx.x];
}

/// Bodies are x, y, z and mass.
__global__ void potential(const float4* bodies, int n, float* out) {
  __shared__ float4 tile[64];
  const float4 me = bodies[blockIdx.x * blockDim.x + threadIdx.x];
  float sum = 0.0f;
  for (int base = 0; base < n; base += 64) {
    tile[threadIdx.x] = bodies[base + threadIdx.x];
    __syncthreads();
    for (const float4 other : tile) {
      const float dx = other.x - me.x;
      const float dy = other.y - me.y;
      const float dz = other.z - me.z;
      sum += other.w / sqrtf(dx * dx + dy * dy + dz * dz + 0.5f);
    }
    __syncthreads();
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

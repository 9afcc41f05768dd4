// The Cholesky factorisation and its solves in OpenCL C 1.2. No work-group waits for another, and
// each sum has a fixed order. tiled_engine.cpp defines FLOAT64 and the sizes, and orders the
// launches.
//
// Both jobs find the X for which X L' = B, a range of columns at a time. In a factorisation X is
// the rest of L itself, and in a solve it has a row for each right-hand side.
#if FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
typedef double4 real4;
#else
typedef float real;
typedef float4 real4;
#endif

/// `strides` is an abi::Strides.
long at(long4 strides, long matrix, int i, int j) {
  return strides.s0 + matrix * strides.s1 + i * strides.s2 + j * strides.s3;
}

/// Whether neighbouring work-items should take neighbouring rows, rather than columns.
bool runs_down(long4 strides) { return strides.s2 == 1 || strides.s2 == -1; }

// In float32, OpenCL lets a quotient or a root be three units off. A Newton step removes that.
real corrected(real estimate, real residual, real slope) {
  const real change = FLOAT64 ? 0 : residual / slope;
  return isfinite(change) ? estimate + change : estimate;
}

real quotient(real a, real b) {
  const real q = a / b;
  return corrected(q, fma(-q, b, a), b);
}

real square_root(real a) {
  const real r = sqrt(a);
  return corrected(r, fma(-r, r, a), 2 * r);
}

/// A row of a tile in local memory, padded so that a column lies in different banks.
typedef real Row[WIDTH + 1];

/// What is left of a[k] once the products of the entries before it with those of `b` are taken.
real reduced(local const real* a, local const real* b, int k) {
  real sum = 0;
  for (int j = 0; j < k; ++j) {
    sum += a[j] * b[j];
  }
  return a[k] - sum;
}

/// The work-group fetches the triangle of rows and columns [first, last).
void load_triangle(local Row* tile, global const real* l, long4 strides, long matrix, int first,
                   int last) {
  for (int e = get_local_id(0); e < WIDTH * WIDTH; e += get_local_size(0)) {
    const int i = runs_down(strides) ? e % WIDTH : e / WIDTH;
    const int j = runs_down(strides) ? e / WIDTH : e % WIDTH;
    if (j <= i && i < last - first) {
      tile[i][j] = l[at(strides, matrix, first + i, first + j)];
    }
  }
}

/// Factors the triangle of rows and columns [first, last). There is a work-group for each matrix,
/// and a work-item for each row. Each works out every pivot, which saves a barrier.
void factor_triangle(local Row* tile, global real* l, long4 strides, int first, int last,
                     global int* info, global int* failed, bool refuse_infinity) {
  const long matrix = get_group_id(0);
  const int i = get_local_id(0);
  load_triangle(tile, l, strides, matrix, first, last);
  int bad_pivot = 0;
  for (int k = 0; k < last - first; ++k) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (k <= i && i < last - first) {
      const real pivot = reduced(tile[k], tile[k], k);
      real entry = square_root(pivot);
      if (i > k) {
        entry = quotient(reduced(tile[i], tile[k], k), entry);
        tile[i][k] = entry;
      }
      l[at(strides, matrix, first + i, first + k)] = entry;
      const bool is_bad = !(pivot > 0) || (refuse_infinity && isinf(pivot));
      bad_pivot = bad_pivot == 0 && is_bad ? first + k + 1 : bad_pivot;
    }
  }
  if (i == last - first - 1 && (first == 0 || info[matrix] == 0)) {
    info[matrix] = bad_pivot;
    if (bad_pivot != 0 && failed) {
      *failed = 1;
    }
  }
}

kernel __attribute__((reqd_work_group_size(WIDTH, 1, 1))) void factor_tile(
    global real* l, long4 strides, int first, int last, global int* info, global int* failed,
    int refuse_infinity) {
  local Row tile[WIDTH];
  factor_triangle(tile, l, strides, first, last, info, failed, refuse_infinity);
}

/// Solves columns [first, last) of rows [top, bottom) of X against that triangle of L. There is a
/// work-item for each row.
kernel __attribute__((reqd_work_group_size(SIDE, 1, 1))) void solve_rows(
    global const real* l, long4 l_strides, global real* x, long4 x_strides, int top, int bottom,
    int first, int last) {
  local Row tile[WIDTH];
  local Row rows[SIDE];
  const uint groups = (bottom - top - 1) / SIDE + 1;
  const long matrix = get_group_id(0) / groups;
  const long i = top + get_group_id(0) % groups * SIDE + get_local_id(0);
  load_triangle(tile, l, l_strides, matrix, first, last);
  barrier(CLK_LOCAL_MEM_FENCE);
  local real* row = rows[get_local_id(0)];
  for (int k = 0; k < last - first && i < bottom; ++k) {
    global real* entry = x + at(x_strides, matrix, i, first + k);
    row[k] = *entry;
    row[k] = quotient(reduced(row, tile[k], k), tile[k][k]);
    *entry = row[k];
  }
}

// subtract_product takes this many columns of its operands at a time, and each of its work-items
// makes 4 x 4 entries of a square of SIDE.
#define DEPTH 16
#define ACROSS (SIDE / 4)
typedef real Column[SIDE + 4];

/// The work-group fetches DEPTH columns of SIDE rows from `a`, with zeros from row `height` on.
void load_band(local Column* band, global const real* a, long4 strides, int height) {
  for (int part = 0; part < SIDE * DEPTH; part += ACROSS * ACROSS) {
    const uint e = part + get_local_id(0);
    const int i = runs_down(strides) ? e % SIDE : e / DEPTH;
    const int k = runs_down(strides) ? e / SIDE : e % DEPTH;
    band[k][i] = i < height ? a[i * strides.s2 + k * strides.s3] : 0;
  }
}

/// Takes what the solved columns [first, middle) contribute out of columns [middle, last), in rows
/// [top, bottom) of X. With `lower_only`, leaves the entries above the diagonal alone.
kernel __attribute__((reqd_work_group_size(ACROSS * ACROSS, 1, 1))) void subtract_product(
    global const real* l, long4 l_strides, global real* x, long4 x_strides, int top, int bottom,
    int first, int middle, int last, int lower_only) {
  local Column x_band[DEPTH];
  local Column l_band[DEPTH];
  const uint groups = (bottom - top - 1) / SIDE + 1;
  const long matrix = get_group_id(0) / groups;
  const int row = top + get_group_id(0) % groups * SIDE;
  const int column = middle + get_group_id(1) * SIDE;
  if (lower_only && row < column) {
    return;
  }
  const int down = get_local_id(0) / ACROSS * 4;
  const int right = get_local_id(0) % ACROSS * 4;

  real4 totals[4] = {(real4)(0), (real4)(0), (real4)(0), (real4)(0)};
  for (int left = first; left < middle; left += DEPTH) {
    load_band(x_band, x + at(x_strides, matrix, row, left), x_strides, bottom - row);
    load_band(l_band, l + at(l_strides, matrix, column, left), l_strides, last - column);
    barrier(CLK_LOCAL_MEM_FENCE);
    // Short sums of their own keep the rounding errors of a long one down.
    real4 sums[4] = {(real4)(0), (real4)(0), (real4)(0), (real4)(0)};
    for (int k = 0; k < DEPTH; ++k) {
      const real4 factors = vload4(0, &l_band[k][right]);
      sums[0] += x_band[k][down] * factors;
      sums[1] += x_band[k][down + 1] * factors;
      sums[2] += x_band[k][down + 2] * factors;
      sums[3] += x_band[k][down + 3] * factors;
    }
    totals[0] += sums[0];
    totals[1] += sums[1];
    totals[2] += sums[2];
    totals[3] += sums[3];
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  for (int r = 0; r < 4; ++r) {
    const real parts[4] = {totals[r].s0, totals[r].s1, totals[r].s2, totals[r].s3};
    for (int c = 0; c < 4; ++c) {
      const int i = down + r;
      const int j = right + c;
      if (i < bottom - row && j < last - column && (!lower_only || column + j <= row + i)) {
        x[at(x_strides, matrix, row + i, column + j)] -= parts[c];
      }
    }
  }
}

/// detail::Copy, without its predicate. There is a work-group for each row of each matrix. `part`
/// is an abi::Part.
kernel void copy_matrices(global real* to, long4 to_strides, global const real* from,
                          long4 from_strides, int rows, int columns, int part,
                          global const int* to_index, global const int* from_index,
                          global const real* shifts) {
  const long matrix = get_group_id(0) / rows;
  const int i = get_group_id(0) % rows;
  for (long j = get_local_id(0); j < columns; j += get_local_size(0)) {
    global real* target = to + at(to_strides, to_index ? to_index[matrix] : matrix, i, j);
    if (j <= i || part == 0) {
      const real value = from[at(from_strides, from_index ? from_index[matrix] : matrix, i, j)];
      *target = i == j && shifts ? value + shifts[matrix] : value;
    } else if (part == 2) {
      *target = 0;
    }
  }
}

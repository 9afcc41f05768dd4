// The kernels of Blocks, as in blocks.cu. This text follows tiled.cl, which has solve_rows.

/// abi::Stairs::top.
long top_of(long4 stairs, int column) {
  const long diagonal = column / stairs.s0 * stairs.s2 - stairs.s3;
  const long within = diagonal % stairs.s1 == 0 ? column % stairs.s0 : stairs.s0;
  return diagonal < 0 ? 0 : diagonal / stairs.s1 * stairs.s0 + within;
}

/// The first row and column of a work-group's SIDE by SIDE, which are counted down each column.
int2 corner_of(int rows) {
  const uint down = (rows - 1) / SIDE + 1;
  return (int2)(get_group_id(0) % down * SIDE, get_group_id(0) / down * SIDE);
}

kernel __attribute__((reqd_work_group_size(WIDTH, 1, 1))) void factor_block(global real* l,
                                                                            long4 strides,
                                                                            int first, int last,
                                                                            global int* info) {
  local Row tile[WIDTH];
  factor_triangle(tile, l, strides, first, last, info, 0, false);
}

/// `from` holds floats if `single`, and otherwise reals. There is a work-item for each column.
kernel void copy_block(global real* to, long4 to_strides, global const float* from,
                       long4 from_strides, int single, int rows, int columns, long4 only) {
  const int2 corner = corner_of(rows);
  const int j = corner.y + get_local_id(0);
  const long bottom = j < columns ? min((long)rows, (long)corner.x + SIDE) : 0;
  for (long i = max((long)corner.x, top_of(only, j)); i < bottom; ++i) {
    const long source = at(from_strides, 0, i, j);
    to[at(to_strides, 0, i, j)] = single ? from[source] : ((global const real*)from)[source];
  }
}

/// C -= A B'. Each work-item makes four entries of each of four columns.
kernel __attribute__((reqd_work_group_size(ACROSS * ACROSS, 1, 1))) void subtract_blocks(
    global real* c, long4 c_strides, global const real* a, long4 a_strides, global const real* b,
    long4 b_strides, int rows, int columns, int depth, long4 only) {
  local Column a_band[DEPTH];
  local Column b_band[DEPTH];
  const int2 corner = corner_of(rows);
  const int needed = top_of(only, corner.y) - corner.x < SIDE ? depth : 0;
  const int down = get_local_id(0) % ACROSS * 4;
  const int right = get_local_id(0) / ACROSS * 4;

  real4 sums[4] = {(real4)(0), (real4)(0), (real4)(0), (real4)(0)};
  for (int rest = needed; rest > 0; rest -= DEPTH) {
    for (int pass = 0; pass < SIDE * DEPTH; pass += ACROSS * ACROSS) {
      const int i = (pass + get_local_id(0)) / DEPTH;
      const int k = get_local_id(0) % DEPTH;
      const bool in_a = k < rest && i < rows - corner.x;
      const bool in_b = k < rest && i < columns - corner.y;
      a_band[k][i] = in_a ? a[at(a_strides, 0, corner.x + i, depth - rest + k)] : 0;
      b_band[k][i] = in_b ? b[at(b_strides, 0, corner.y + i, depth - rest + k)] : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < DEPTH; ++k) {
      for (int j = 0; j < 4; ++j) {
        sums[j] += vload4(0, &a_band[k][down]) * b_band[k][right + j];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  for (int j = 0; j < 4 && right + j < columns - corner.y; ++j) {
    const real parts[4] = {sums[j].s0, sums[j].s1, sums[j].s2, sums[j].s3};
    const long top = top_of(only, corner.y + right + j) - corner.x;
    for (int i = 0; i < 4 && down + i < rows - corner.x; ++i) {
      if (down + i >= top) {
        c[at(c_strides, 0, corner.x + down + i, corner.y + right + j)] -= parts[i];
      }
    }
  }
}

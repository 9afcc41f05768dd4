// The kernels of kernels/blocks.cu, blocks.cl and warps.cu against plain references.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "conformance/kernel_fixture.hpp"
#include "embedded/blocks_cl.hpp"
#include "embedded/blocks_cu.hpp"
#include "embedded/threads_cu.hpp"
#include "embedded/warps_cu.hpp"

namespace ringlane::test {
namespace {

using Ints = Vector<int>;

/// The sum of each run of `length` values. The last run may be shorter.
Ints sums_of(const Ints& values, std::size_t length) {
  Ints sums((values.size() + length - 1) / length);
  for (std::size_t i = 0; i < values.size(); ++i) {
    sums[i / length] += values[i];
  }
  return sums;
}

Ints reversed_in_runs(Ints values, std::size_t length) {
  for (std::size_t first = 0; first < values.size(); first += length) {
    std::reverse(values.data() + first, values.data() + std::min(first + length, values.size()));
  }
  return values;
}

Ints sorted(Ints values) {
  std::sort(values.begin(), values.end());
  return values;
}

Ints running_sums(Ints values) {
  std::partial_sum(values.begin(), values.end(), values.begin());
  return values;
}

class BlockKernels : public KernelFixture {
 protected:
  static const Program& blocks() {
    return program(for_device(device(), embedded::blocks_cu(), embedded::blocks_cl()));
  }

  static void run(std::string_view name, const Launch& launch, const Buffer& out,
                  std::initializer_list<Argument> arguments) {
    run_on_both_paths(blocks().kernel(name), launch, out, arguments);
  }
};
RINGLANE_TEST_ON(each_device(), BlockKernels);

/// Those that have no version in OpenCL C.
class CudaBlockKernels : public BlockKernels {
  void SetUp() override { RINGLANE_REQUIRE(cuda_source); }
};
RINGLANE_TEST_ON(each_device(), CudaBlockKernels);

class WarpKernels : public KernelFixture {
 protected:
  void SetUp() override { RINGLANE_REQUIRE(cuda_source); }

  static void run(std::string_view name, const Launch& launch, const Buffer& out,
                  std::initializer_list<Argument> arguments) {
    run_on_both_paths(program(embedded::warps_cu()).kernel(name), launch, out, arguments);
  }
};
RINGLANE_TEST_ON(each_device(), WarpKernels);

using EverydayKernels = Conformance;
RINGLANE_TEST_ON(each_device(), EverydayKernels);

// The other tests show that each kernel counted here does run resident, and gives the right result.
TEST_P(EverydayKernels, NearlyAllAreResident) {
  RINGLANE_REQUIRE(resident_kernels);
  int kernels = 0;
  int resident = 0;
  std::string others;
  for (const auto source : {embedded::threads_cu(), embedded::blocks_cu(), embedded::warps_cu()}) {
    for (const Kernel& each : program(source).kernels()) {
      ++kernels;
      if (each.info().path == Path::resident) {
        ++resident;
      } else {
        others += each.info().name + ": " + each.info().reason + "\n";
      }
    }
  }
  std::cout << resident << " of " << kernels << " kernels are resident\n" << others;
  EXPECT_GE(kernels, 44);
  EXPECT_GE(resident, kernels - 5);
}

TEST_P(BlockKernels, TreeReduction) {
  const auto in = random<int>(3000, 1000);
  const Buffer out = blank<int>(1);
  run("reduce_tree", {12, 256}, out, {upload(in), in.size(), out});
  EXPECT_EQ(download<int>(out), sums_of(in, in.size()));
}

TEST_P(BlockKernels, DotProductsInDynamicSharedMemory) {
  constexpr int kBlock = 100;
  const auto a = random<float>(5 * kBlock, 1);
  const auto b = random<float>(a.size(), 1);
  const Buffer out = blank<float>(5);
  run("dot_products", {5, kBlock, kBlock * sizeof(float)}, out, {upload(a), upload(b), out});
  const auto got = download<float>(out);
  for (int block = 0; block < 5; ++block) {
    const float* first = &a[block * kBlock];
    EXPECT_NEAR(got[block], std::inner_product(first, first + kBlock, &b[block * kBlock], 0.0),
                1e-4);
  }
}

TEST_P(CudaBlockKernels, ArgMaxWith1024Threads) {
  const auto in = random<int>(3 * 1024, 2e9);
  const Buffer out = blank<int>(3);
  run("arg_max", {3, 1024}, out, {upload(in), out});
  Ints expected;
  for (auto first = in.begin(); first != in.end(); first += 1024) {
    expected.push_back(std::max_element(first, first + 1024) - in.begin());
  }
  EXPECT_EQ(download<int>(out), expected);
}

TEST_P(CudaBlockKernels, ReductionFinishedByTheLastBlock) {
  const auto in = random<int>(40 * 64, 1000);
  const Buffer out = blank<int>(1);
  run("reduce_in_last_block", {40, 64}, out, {upload(in), blank<int>(40), out});
  EXPECT_EQ(download<int>(out), sums_of(in, in.size()));
}

TEST_P(BlockKernels, HillisSteeleScan) {
  const unsigned most = blocks().kernel("scan_hillis_steele").info().max_block;
  for (const std::size_t threads : {1u, 77u, std::min(most, 512u)}) {
    const auto in = random<int>(threads, 1000);
    const Buffer out = blank<int>(threads);
    run("scan_hillis_steele", {1, threads, 2 * threads * sizeof(int)}, out, {upload(in), out});
    EXPECT_EQ(download<int>(out), running_sums(in));
  }
}

TEST_P(CudaBlockKernels, BlellochScan) {
  auto values = random<int>(512, 1000);
  const Buffer out = blank<int>(512);
  run("scan_blelloch", {1, 256}, out, {upload(values), out});
  values.insert(values.begin(), 0);
  values.pop_back();
  EXPECT_EQ(download<int>(out), running_sums(values));
}

TEST_P(BlockKernels, HistogramBySharedAtomics) {
  const auto bytes = random<unsigned char>(20'000, 256);
  Ints expected(256);
  const Buffer out = upload(expected);
  run("histogram_shared", {9, 96}, out, {upload(bytes), bytes.size(), out});
  for (const unsigned char byte : bytes) {
    ++expected[byte];
  }
  EXPECT_EQ(download<int>(out), expected);
}

TEST_P(BlockKernels, TiledMatrixProduct) {
  constexpr int n = 41;
  const auto a = random<float>(n * n, 1);
  const auto b = random<float>(n * n, 1);
  Vector<float> expected(n * n);
  const Buffer out = upload(expected);
  run("multiply_tiled", {{3, 3}, {16, 16}}, out, {upload(a), upload(b), n, out});
  for (int i = 0; i < n * n; ++i) {
    for (int k = 0; k < n; ++k) {
      expected[i] += a[i / n * n + k] * b[k * n + i % n];
    }
  }
  EXPECT_EQ(download<float>(out), expected);
}

TEST_P(BlockKernels, Transpose) {
  const auto in = random<float>(96 * 64, 1);
  Vector<float> expected(in.size());
  const Buffer out = upload(expected);
  run("transpose", {{3, 2}, {32, 8}}, out, {upload(in), 96, 64, out});
  for (std::size_t i = 0; i < in.size(); ++i) {
    expected[i % 96 * 64 + i / 96] = in[i];
  }
  EXPECT_EQ(download<float>(out), expected);
}

TEST_P(BlockKernels, StencilWithHalo) {
  const auto in = random<int>(6 * 80 + 6, 1000);
  Ints expected(6 * 80);
  const Buffer out = upload(expected);
  run("convolve_with_halo", {6, 80, 86 * sizeof(int)}, out, {upload(in), out});
  const Ints taps{1, -2, 3, 5, 3, -2, 1};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expected[i] = std::inner_product(taps.begin(), taps.end(), &in[i], 0);
  }
  EXPECT_EQ(download<int>(out), expected);
}

TEST_P(CudaBlockKernels, JacobiSweeps) {
  auto field = random<double>(18 * 18, 1);
  const Buffer out = upload(field);
  run("relax", {1, {18, 18}}, out, {10, out});
  for (int sweep = 0; sweep < 10; ++sweep) {
    const auto u = field;
    for (int i = 18; i < 17 * 18; ++i) {
      if (i % 18 > 0 && i % 18 < 17) {
        field[i] = 0.25 * (u[i - 1] + u[i + 1] + u[i - 18] + u[i + 18]);
      }
    }
  }
  EXPECT_EQ(download<double>(out), field);
}

TEST_P(CudaBlockKernels, BitonicSort) {
  const auto values = random<int>(1024, 1e6);
  const Buffer out = upload(values);
  run("bitonic_sort", {1, 1024}, out, {out});
  EXPECT_EQ(download<int>(out), sorted(values));
}

TEST_P(CudaBlockKernels, OddEvenSortUntilAVoteSaysStop) {
  const auto values = random<int>(90, 1e6);
  const Buffer out = upload(values);
  run("odd_even_sort", {1, 45}, out, {values.size(), out});
  EXPECT_EQ(download<int>(out), sorted(values));
}

TEST_P(CudaBlockKernels, ReturnBeforeABarrier) {
  const auto values = random<int>(2 * 256 + 45, 1e6);
  const Buffer out = upload(values);
  run("reverse_after_return", {4, 256}, out, {values.size(), out});
  EXPECT_EQ(download<int>(out), reversed_in_runs(values, 256));
}

TEST_P(CudaBlockKernels, ReturnedThreadsDoNotVote) {
  for (const int threads : {128, 110}) {
    for (const int n : {1, 32, 75, 110}) {
      const auto values = random<int>(n, 1000);
      const Buffer out = blank<int>(4 * n);
      run("vote_after_return", {1, threads}, out, {upload(values), n, out});
      const int odd = std::count_if(values.begin(), values.end(), [](int v) { return v & 1; });
      Ints expected;
      for (int thread = 0; thread < n; ++thread) {
        expected.insert(expected.end(), {odd, n, 1, 0});
      }
      EXPECT_EQ(download<int>(out), expected) << n << " of " << threads << " threads";
    }
  }
}

TEST_P(CudaBlockKernels, ReturnsBetweenBarriers) {
  const auto in = random<int>(20 * 256, 1000);
  const Buffer out = blank<int>(20);
  run("reduce_and_leave", {20, 256}, out, {upload(in), out});
  EXPECT_EQ(download<int>(out), sums_of(in, 256));
}

TEST_P(CudaBlockKernels, BarriersInACallAfterAReturn) {
  auto values = random<int>(90, 1e6);
  const Buffer out = upload(values);
  run("rotate_in_calls", {1, 128}, out, {90, 7, out});
  std::rotate(values.begin(), values.begin() + 7, values.end());
  EXPECT_EQ(download<int>(out), values);
}

TEST_P(BlockKernels, StaticAndDynamicSharedMemoryTogether) {
  RINGLANE_REQUIRE(float64);
  constexpr int kBlock = 67;
  const auto in = random<int>(30 * kBlock, 1e6);
  const Buffer out = blank<double>(in.size());
  run("both_kinds_of_shared", {30, kBlock, kBlock * sizeof(double)}, out, {upload(in), out});
  Vector<double> expected;
  for (std::size_t i = 0; i < in.size(); ++i) {
    const int* mine = &in[i - i % kBlock];
    expected.push_back(mine[kBlock - 1 - i % kBlock] + (mine[(i + 1) % kBlock] & 63));
  }
  EXPECT_EQ(download<double>(out), expected);
}

TEST_P(CudaBlockKernels, SharedArraysKeepTheirAlignment) {
  constexpr int kBlocks = 20;
  const Buffer out = upload(Ints(std::size_t{3} * kBlocks, -1));
  run("aligned_arrays", {kBlocks, 3}, out, {out});
  EXPECT_EQ(download<int>(out), Ints(std::size_t{3} * kBlocks, 0));
}

TEST_P(CudaBlockKernels, FortyKibibytesOfSharedMemory) {
  const auto values = random<int>(3 * 10240, 1e6);
  const Buffer out = upload(values);
  run("reverse_large", {3, 128}, out, {out});
  EXPECT_EQ(download<int>(out), reversed_in_runs(values, 10240));
}

TEST_P(BlockKernels, RaggedBlockInThreeDimensions) {
  const auto values = random<int>(4 * 105, 1e6);
  const Buffer out = upload(values);
  run("mirror_box", {{1, 1, 4}, {5, 3, 7}}, out, {out});
  EXPECT_EQ(download<int>(out), reversed_in_runs(values, 105));
}

TEST_P(CudaBlockKernels, TiledPairInteractions) {
  const auto bodies = random<float>(4 * 128, 3);
  Vector<float> expected(128);
  const Buffer out = upload(expected);
  run("potential", {2, 64}, out, {upload(bodies), 128, out});
  for (int pair = 0; pair < 128 * 128; ++pair) {
    const float* me = &bodies[pair / 128 * 4];
    const float* other = &bodies[pair % 128 * 4];
    const float dx = other[0] - me[0];
    const float dy = other[1] - me[1];
    const float dz = other[2] - me[2];
    expected[pair / 128] += other[3] / std::sqrt(dx * dx + dy * dy + dz * dz + 0.5f);
  }
  EXPECT_EQ(download<float>(out), expected);
}

TEST_P(WarpKernels, Reduction) {
  const auto in = random<int>(5000, 1000);
  const Buffer out = blank<int>(1);
  run("reduce_by_shuffles", {6, 192}, out, {upload(in), in.size(), out});
  EXPECT_EQ(download<int>(out), sums_of(in, in.size()));
}

TEST_P(WarpKernels, ScanWith1024Threads) {
  const auto in = random<int>(1024, 1000);
  const Buffer out = blank<int>(1024);
  run("scan_by_shuffles", {1, 1024}, out, {upload(in), out});
  EXPECT_EQ(download<int>(out), running_sums(in));
}

TEST_P(WarpKernels, SoftmaxByButterflies) {
  const auto in = random<float>(10 * 32, 4);
  const Buffer out = blank<float>(in.size());
  run("softmax_rows", {3, {32, 4}}, out, {upload(in), 10, out});
  Vector<double> sums(10);
  for (std::size_t i = 0; i < in.size(); ++i) {
    sums[i / 32] += std::exp(in[i]);
  }
  const auto got = download<float>(out);
  for (std::size_t i = 0; i < in.size(); ++i) {
    ASSERT_NEAR(got[i], std::exp(in[i]) / sums[i / 32], 1e-6);
  }
}

TEST_P(WarpKernels, CompactionByBallot) {
  const auto in = random<int>(256, 1000);
  Ints expected(in.size());
  const Buffer out = upload(expected);
  run("compact_odd", {4, 64}, out, {upload(in), out});
  for (std::size_t first = 0; first < in.size(); first += 32) {
    std::copy_if(&in[first], &in[first] + 32, &expected[first], [](int v) { return v & 1; });
  }
  EXPECT_EQ(download<int>(out), expected);
}

TEST_P(WarpKernels, AnyAndAll) {
  Ints in(96);
  std::iota(in.begin(), in.end(), 0);
  const Buffer out = blank<int>(3);
  run("any_and_all", {1, 96}, out, {upload(in), 40, out});
  EXPECT_EQ(download<int>(out), (Ints{2, 1, 0}));
}

TEST_P(WarpKernels, ReturnBeforeShuffles) {
  for (const int n : {1, 45, 128, 201}) {
    const auto in = random<int>(n, 1000);
    const Buffer out = blank<int>((n + 31) / 32);
    run("shuffle_after_return", {2, 128}, out, {upload(in), n, out});
    EXPECT_EQ(download<int>(out), sums_of(in, 32)) << n << " threads";
  }
}

TEST_P(WarpKernels, LastWarpIsNotFull) {
  const auto in = random<int>(3 * 50, 1000);
  Vector<unsigned> expected(in.size());
  const Buffer out = upload(expected);
  run("ragged_warp", {3, 50}, out, {upload(in), out});
  for (int i = 0; i < 150; ++i) {
    const int first = i - i % 50 % 32;
    expected[i] = in[first];
    for (int lane = 0; lane < (i % 50 < 32 ? 32 : 18); ++lane) {
      expected[i] += (in[first + lane] & 1u) << lane;
    }
  }
  EXPECT_EQ(download<unsigned>(out), expected);
}

TEST_P(WarpKernels, NarrowShufflesOfDoubles) {
  const auto in = random<double>(64, 1);
  Vector<double> expected(in.size());
  const Buffer out = upload(expected);
  run("broadcast_in_eights", {1, 64}, out, {upload(in), out});
  for (int i = 0; i < 64; ++i) {
    expected[i] = in[i] - in[i / 8 * 8 + 3];
  }
  EXPECT_EQ(download<double>(out), expected);
}

TEST_P(WarpKernels, HalfWarpsOnDifferentBranches) {
  const auto in = random<int>(64, 1000);
  Ints expected(in.size());
  const Buffer out = upload(expected);
  run("half_warps", {1, 64}, out, {upload(in), out});
  for (int i = 0; i < 64; ++i) {
    expected[i] = i % 32 < 16 ? sums_of(in, 16)[i / 16] : in[i | 31];
  }
  EXPECT_EQ(download<int>(out), expected);
}

TEST_P(WarpKernels, SharedMemoryOrderedBySyncwarp) {
  const auto values = random<int>(128, 1e6);
  const Buffer out = upload(values);
  run("reverse_in_warp", {1, 128}, out, {out});
  EXPECT_EQ(download<int>(out), reversed_in_runs(values, 32));
}

}  // namespace
}  // namespace ringlane::test

// The kinds of code that only a GPU takes.
#include <algorithm>
#include <numeric>

#include "compile/image.hpp"
#include "embedded/basics_fatbin.hpp"
#include "embedded/libraries_cu.hpp"
#include "embedded/squares_ptx.hpp"
#include "gpu_test.hpp"

namespace ringlane::test {
namespace {

class GpuProgram : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped()) {
      device = open_gpu();
      queue = device.make_queue();
    }
  }

  void check_plain_binary(std::string_view bytes) const {
    const Program program = device.load(bytes);
    EXPECT_EQ(program.kernels().size(), 7U);
    const Kernel mix = program.kernel("demo::mix");
    EXPECT_EQ(mix.info().path, Path::launch);
    EXPECT_NE(mix.info().reason.find("cubin"), std::string::npos);
    ASSERT_EQ(mix.info().parameters.size(), 4U);
    EXPECT_EQ(mix.info().parameters[2].offset_bytes, 16U);
    EXPECT_EQ(mix.info().parameters[2].size_bytes, 2U);

    const Buffer out = device.allocate(sizeof(double));
    queue.submit(mix, {}, char{1}, 0.5, short{300}, out).wait(kHang);
    EXPECT_EQ(contents<double>(out).front(), 301.5);
    EXPECT_EQ(contents(program.variable("weights")), (std::vector{1, 2, 3, 4}));
  }

  void check_add_on_both_paths(const Program& program) const {
    const Buffer value = zeros(device, 1);
    for (const Path path : kPaths) {
      queue.submit(program.kernel("add"), {.path = path}, value, 3, 1).wait(kHang);
    }
    EXPECT_EQ(contents(value).front(), 6);
  }

  Device device;
  Queue queue;
};

TEST_F(GpuProgram, PlainFatbinTakesTheLaunchPath) { check_plain_binary(embedded::basics_fatbin()); }

TEST_F(GpuProgram, PlainCubinTakesTheLaunchPath) {
  check_plain_binary(detail::compile_image(embedded::basics_cu(), device.info().target, {}).binary);
}

TEST_F(GpuProgram, BinaryForAnOlderGpuRunsFromItsPtx) {
  check_add_on_both_paths(device.load(compile(embedded::basics_cu(), "sm_75").bytes));
}

TEST_F(GpuProgram, CubinForAnotherGpuIsRefused) {
  const char* other = device.info().target == "sm_75" ? "sm_90" : "sm_75";
  const std::string cubin = detail::compile_image(embedded::basics_cu(), other, {}).binary;
  EXPECT_TRUE(throws([&] { static_cast<void>(device.load(cubin)); }, ErrorCode::unsupported,
                     {"another GPU"}));
  check_add_on_both_paths(basics(device));
}

TEST_F(GpuProgram, HandWrittenPtxRunsOnBothPaths) {
  const Kernel squares = device.compile(embedded::squares_ptx()).kernel("squares");
  EXPECT_GT(squares.info().registers.value_or(0), 0U);
  for (const Path path : kPaths) {
    const Buffer out = zeros(device, 4);
    queue.submit(squares, {.block = 4, .path = path}, out, 10).wait(kHang);
    EXPECT_EQ(contents(out), (std::vector{10, 11, 14, 19})) << to_string(path);
  }
}

TEST_F(GpuProgram, BadPtxGivesTheDriversLog) {
  std::string text(embedded::squares_ptx());
  text.replace(text.find("mad.lo"), 3, "nonesuch");
  EXPECT_TRUE(throws([&] { static_cast<void>(device.compile(text)); }, ErrorCode::compile_failed,
                     {"nonesuch"}));
}

TEST_F(GpuProgram, EachLoadHasVariablesOfItsOwnThatOutliveRelinking) {
  const Buffer out = zeros(device, 4);
  const auto weigh = [&](const Program& program, Path path) {
    queue.submit(program.kernel("weigh"), {.block = 4, .path = path}, out).wait(kHang);
    return contents(out);
  };
  const Program first = basics(device);
  first.variable("weights").fill(9);
  EXPECT_EQ(weigh(first, Path::resident), std::vector(4, 9));

  const Program second = basics(device);
  for (const Path path : kPaths) {
    EXPECT_EQ(weigh(first, path), std::vector(4, 9));
    EXPECT_EQ(weigh(second, path), (std::vector{1, 2, 3, 4}));
  }
  EXPECT_EQ(contents(first.variable("calls")).front(), 3);
  EXPECT_EQ(contents(second.variable("calls")).front(), 2);
}

TEST_F(GpuProgram, ExecutorHasStackForItsKernels) {
  const Kernel pick = basics(device).kernel("pick_from_stack");
  std::vector<int> indices(512);
  std::iota(indices.begin(), indices.end(), 0);
  std::vector<int> expected = indices;
  for (int& each : expected) {
    each += (each % 240) * (each % 240);
  }
  for (const Path path : kPaths) {
    const Buffer values = device.upload(std::span{indices});
    queue.submit(pick, {.block = 512, .path = path}, values).wait(kHang);
    EXPECT_EQ(contents(values), expected) << to_string(path);
  }
}

TEST_F(GpuProgram, AllOfTheSharedMemoryCanBeAskedFor) {
  const Kernel reverse = basics(device).kernel("reverse");
  for (const std::size_t bytes : {std::size_t{40} << 10U, device.info().max_shared_bytes}) {
    std::vector<int> values(bytes / sizeof(int));
    std::iota(values.begin(), values.end(), 0);
    const Buffer buffer = device.upload(std::span{values});
    queue.submit(reverse, {.block = 256, .shared_bytes = bytes}, buffer, values.size()).wait(kHang);
    std::ranges::reverse(values);
    EXPECT_TRUE(contents(buffer) == values) << bytes;
  }
}

TEST_F(GpuProgram, HeaderLibrariesRunOnBothPaths) {
  constexpr int kThreads = 256;
  std::vector<int> in(kThreads);
  std::vector<int> scan(kThreads);
  std::vector<int> histogram(kThreads);
  std::vector<int> tile_sums(kThreads);
  std::vector<int> squares(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    in[index] = index * index % 41;
    ++histogram[in[index]];
    squares[index] = in[index] * in[index];
    for (int lane = 0; lane < 32; ++lane) {
      tile_sums[index / 32 * 32 + lane] += in[index];
    }
  }
  std::inclusive_scan(in.begin(), in.end(), scan.begin());
  std::vector<int> product(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    for (int inner = 0; inner < 16; ++inner) {
      product[index] += in[index / 16 * 16 + inner] * in[inner * 16 + index % 16];
    }
  }

  const Program program = device.compile(embedded::libraries_cu());
  const Buffer input = device.upload(std::span{in});
  for (const auto& [name, expected] : {std::pair{"cub_scan", scan},
                                       {"atomic_histogram", histogram},
                                       {"tile_sums", tile_sums},
                                       {"half_squares", squares},
                                       {"matrix_square", product}}) {
    for (const Path path : kPaths) {
      const Buffer out = zeros(device, kThreads);
      queue.submit(program.kernel(name), {.block = kThreads, .path = path}, input, out).wait(kHang);
      EXPECT_EQ(contents(out), expected) << name << ", " << to_string(path);
    }
  }
}

TEST_F(GpuProgram, CooperativeLaunchRunsBesideTheExecutorOrIsRefused) {
  const Kernel count_blocks = device.compile(embedded::libraries_cu()).kernel("count_blocks");
  const Flow flow(device);
  const auto run = [&](int blocks) {
    const Buffer seen = zeros(device, blocks);
    const Launch launch{.grid = blocks, .block = 256, .cooperative = true};
    queue.submit(count_blocks, launch, zeros(device, 1), seen).wait(kHang);
    return contents(seen);
  };
  const auto blocks = static_cast<int>(device.info().compute_units);
  EXPECT_EQ(run(blocks), std::vector(blocks, blocks));
  EXPECT_TRUE(throws_because([&] { run(1'000'000); }, "smaller grid"));
}

}  // namespace
}  // namespace ringlane::test

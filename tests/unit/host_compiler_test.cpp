// CUDA C++ on the CPU: finding kernels, options, errors, and running blocks.
#include <cstdlib>
#include <set>
#include <thread>

#include "compile/files.hpp"
#include "compile/host/arguments.hpp"
#include "compile/host/translator.hpp"
#include "compile/host/workspace.hpp"
#include "unit/host_support.hpp"

namespace ringlane::host_test {
namespace {

using Kind = Parameter::Kind;

Compiled compile_sample(const std::string& name, CompileOptions options = {}) {
  options.name = name;
  const std::string path = RINGLANE_SOURCE_DIR "/tests/unit/host_kernels/" + name;
  return Compiled(detail::read_file(path, std::size_t{1} << 20), options);
}

const Compiled& declarations() {
  static const Compiled compiled = compile_sample(
      "declarations.cu", {.instantiate = {"outer::inner::fill<int,64>", "sum<int, char>"}});
  return compiled;
}

const Compiled& threads() {
  static const Compiled compiled = compile_sample("threads.cu");
  return compiled;
}

std::string compile_error(std::string_view source, const CompileOptions& options = {}) {
  return error_of(ErrorCode::compile_failed, [&] { host::compile(source, options); });
}

template <class Formula>
void expect_outputs(std::string_view kernel, int count, Formula formula) {
  std::vector<int> expected(count);
  for (int thread = 0; thread < count; ++thread) {
    expected[thread] = formula(thread);
  }
  EXPECT_EQ(threads().outputs(kernel, count), expected) << kernel << " with " << count;
}

TEST(HostCompiler, FindsEveryKernelOnceWithItsBounds) {
  std::multiset<std::pair<std::string, std::uint32_t>> found;
  for (const KernelInfo& kernel : declarations().image().kernels) {
    found.emplace(kernel.name, kernel.max_block);
  }
  const decltype(found) expected{{"mixed", 1024},
                                 {"by_macro", 1024},
                                 {"file_local", 128},
                                 {"declared_first", 64},
                                 {"no_parameters", 96},
                                 {"overloaded", 1024},
                                 {"overloaded", 1024},
                                 {"outer::inner::hidden", 1024},
                                 {"outer::inner::qualified", 1024},
                                 {"outer::inner::fill<int,64>", 64},
                                 {"outer::inner::fill<float, 32>", 32},
                                 {"outer::inner::fill<int, 1>", 1024},
                                 {"sum<int, char>", 1024}};
  EXPECT_EQ(found, expected);
  EXPECT_EQ(declarations().image().log, "");
}

TEST(HostCompiler, EachEntryRunsItsOwnKernel) {
  for (const auto& [name, value] : {std::pair{"by_macro", 11},
                                    {"file_local", 12},
                                    {"declared_first", 13},
                                    {"_Z10overloadedPi", 1},
                                    {"outer::inner::fill<int,64>", 64},
                                    {"outer::inner::fill<int, 1>", 99}}) {
    EXPECT_EQ(declarations().outputs(name, 1), std::vector{value}) << name;
  }
  int total = 0;
  EXPECT_EQ(declarations().run("sum<int, char>", {}, &total, 40, char{2}), "");
  EXPECT_EQ(total, 42);
}

TEST(HostCompiler, LaysParametersOutAsCudaDoes) {
  using Row = std::tuple<std::string, std::string, Kind, std::size_t, std::size_t>;
  std::vector<Row> rows;
  for (const Parameter& each : declarations().kernel("mixed").info.parameters) {
    rows.emplace_back(each.name, each.type, each.kind, each.size_bytes, each.offset_bytes);
  }
  const Kind plain_char = std::is_signed_v<char> ? Kind::signed_integer : Kind::unsigned_integer;
  const std::vector<Row> expected{{"letter", "char", plain_char, 1, 0},
                                  {"values", "const double*", Kind::pointer, 8, 8},
                                  {"flag", "bool", Kind::boolean, 1, 16},
                                  {"box", "Box", Kind::aggregate, 16, 32},
                                  {"", "Mode", Kind::unsigned_integer, 1, 48},
                                  {"pair", "Pair<int, short>", Kind::aggregate, 8, 52},
                                  {"count", "unsigned long long", Kind::unsigned_integer, 8, 64}};
  EXPECT_EQ(rows, expected);
  EXPECT_TRUE(declarations().kernel("no_parameters").info.parameters.empty());
}

TEST(HostCompiler, EachLoadHasItsOwnVariables) {
  std::set<std::string> names;
  for (const detail::VariableSymbol& variable : declarations().image().variables) {
    names.insert(variable.name);
  }
  EXPECT_EQ(names, (std::set<std::string>{"counter", "other", "weights", "kTable", "operation",
                                          "outer::inner::gain"}));

  const Compiled first(declarations().image());
  const Compiled second(declarations().image());
  const float weight = 100;
  ASSERT_EQ(first.variable("weights").size(), 4 * sizeof weight);
  std::memcpy(&first.variable("weights")[3 * sizeof weight], &weight, sizeof weight);
  EXPECT_EQ(first.outputs("outer::inner::hidden", 2), (std::vector{113, 115}));
  EXPECT_EQ(second.outputs("outer::inner::hidden", 2), (std::vector{17, 19}));
  EXPECT_EQ(std::exchange(first.variable("kTable")[0], std::byte{0}), std::byte{7});
}

TEST(HostCompiler, TakesHeadersDefinesAndNvrtcOptions) {
  const host::Workspace folder;
  folder.write("beside.cuh", "__global__ void beside(int* out) { *out = T + EXTRA + kFar; }");
  folder.write("far/far.h", "constexpr int kFar = 100;");
  const host::Compilation compilation = host::compile(
      R"(#include <far.h>
         #include "beside.cuh"
         #include "../memory.h"
         #include <math.h>
         #include <cstdio>
         #include <algorithm>
         using namespace std;
         __global__ void fused(float* out, float x, float y) { *out = min(abs(x), two) * x + y; })",
      {.name = folder.path("odd \"name\".cu"),
       .defines = {{"T", "1"}},
       .include_directories = {folder.path("far")},
       .headers = {{"../memory.h", "constexpr float two = 2;"}},
       .compiler_options = {"--fmad=false", "-DEXTRA=10", "--use_fast_math", "-lineinfo",
                            "--maxrregcount", "32", "--std=c++14", "-arch=sm_90", "-O2"}});
  EXPECT_EQ(compilation.included_files,
            (std::vector{folder.path("beside.cuh"), folder.path("far/far.h")}));

  const Compiled compiled(compilation.image);
  EXPECT_EQ(compiled.outputs("beside", 1), std::vector{111});
  float result = 1;
  compiled.run("fused", {}, &result, 1 + 0x1p-13F, -(1 + 0x1p-12F));
  EXPECT_EQ(result, 0) << "a fused multiply-add would keep 2^-26";
}

TEST(HostCompiler, VectorisesAKernelWithNoBarrier) {
  if (host::x86_64_level() < 3 || std::getenv("RINGLANE_CXX") != nullptr) {
    GTEST_SKIP() << "needs g++'s report, and AVX2 for masked stores";
  }
  const Compiled compiled(R"(__global__ void saxpy(float a, const float* x, float* y, int n) {
                               int i = blockIdx.x * blockDim.x + threadIdx.x;
                               if (i < n) y[i] = a * x[i] + y[i];
                             })",
                          {.compiler_options = {"-fopt-info-vec"}});
  EXPECT_TRUE(contains(compiled.image().log, "loop vectorized"));

  std::vector<float> y(100, 1);
  compiled.run("saxpy", {.blocks = {2, 1, 1}, .threads = {50, 1, 1}}, 2.0F, y.data(), y.data(), 77);
  std::vector<float> expected(77, 3);
  expected.resize(100, 1);
  EXPECT_EQ(y, expected);
}

TEST(HostCompiler, ErrorsNameTheFileTheLineAndTheCause) {
  const std::string log = compile_error(
      "#include \"part.h\"\n__global__ void k() {\n  missing();\n  asm volatile(\"exit;\");\n}",
      {.name = "mine.cu",
       .headers = {{"part.h", "\nint broken = unknown;"}},
       .instantiate = {"no<1>"}});
  for (const char* part : {"mine.cu:3:", "mine.cu:4:", "\npart.h:2:", "instantiate 'no<1>'",
                           "the CPU cannot run inline PTX"}) {
    EXPECT_TRUE(contains(log, part));
  }
  EXPECT_TRUE(contains(compile_error("#include <cub/cub.cuh>"), "the CPU cannot run CUB"));
  EXPECT_TRUE(contains(compile_error("int f(); __global__ void k() { f(); }"), "undefined"));
  EXPECT_TRUE(
      contains(compile_error("__shared__ char huge[1 << 20];"), "(huge) has 1048576 bytes"));
}

TEST(HostCompiler, BrokenSourceIsLeftToTheCompiler) {
  for (const char* source : {"}) __global__ (", "volatile int v; __global__ void k() { v; ) } }",
                             "__global__ void k(int { extern __shared__",
                             "namespace { template __global__ > (); volatile x; x[ = while ("}) {
    EXPECT_TRUE(contains(compile_error(source), "source.cu:1:"));
  }
}

TEST(HostCompiler, DeepNestingTakesLittleMemory) {
  std::string namespaces;
  std::string assembly;
  for (int depth = 0; depth < 1000; ++depth) {
    namespaces += "namespace a {";
    assembly += "asm(";
  }
  namespaces += std::string(999, '}') + "__global__ void k() {} }";
  assembly += std::string(1000, ')');
  host::ProgramText deep(namespaces, "");
  EXPECT_TRUE(contains(translate(deep, {}).text, "<::a::__ringlane_kernel_0>"));
  host::ProgramText nonsense(assembly, "");
  EXPECT_TRUE(contains(error_of(ErrorCode::compile_failed, [&] { translate(nonsense, {}); }),
                       "nests keywords"));
}

TEST(HostCompiler, RefusesBadOptionsAndBinaries) {
  const auto refusal = [](auto action) { return error_of(ErrorCode::invalid_argument, action); };
  EXPECT_TRUE(contains(refusal([] { host::compile("", {.compiler_options = {"--fmad=no"}}); }),
                       "true or false"));
  EXPECT_TRUE(contains(refusal([] { host::compile("", {.headers = {{"/a.h", ""}}}); }), "'/a.h'"));

  detail::Image image = declarations().image();
  image.binary.resize(image.binary.size() / 2);
  EXPECT_TRUE(contains(refusal([&] { cpu::load_module(image); }), "cut short"));
}

TEST(HostCompiler, RefusesALaterInterfaceOrProcessor) {
  // On loading, this source overwrites a field of its own module.
  const auto load_with = [](const std::string& field) {
    const Compiled compiled(R"(extern "C" const __ringlane::abi::Module __ringlane_module;
                   unsigned* volatile field = const_cast<unsigned*>(&__ringlane_module.FIELD);
                   unsigned changed = *field = 99;)",
                            {.defines = {{"FIELD", field}}});
  };
  EXPECT_TRUE(
      contains(error_of(ErrorCode::invalid_argument, [&] { load_with("version"); }), "version 99"));
  EXPECT_TRUE(
      contains(error_of(ErrorCode::unsupported, [&] { load_with("x86_64_level"); }), "x86-64-v99"));
}

TEST(HostCompiler, NamesAMissingCompiler) {
  const std::string identity = host::compiler_identity();
  const char* given = std::getenv("RINGLANE_CXX");
  const std::string before = given != nullptr ? given : "";
  setenv("RINGLANE_CXX", "no-such-compiler", 1);
  EXPECT_NE(host::compiler_identity(), identity);
  const std::string message = error_of(ErrorCode::unsupported, [] { host::compile("", {}); });
  given != nullptr ? setenv("RINGLANE_CXX", before.c_str(), 1) : unsetenv("RINGLANE_CXX");

  EXPECT_TRUE(contains(message, "'no-such-compiler' was not found; install the package g++"));
  EXPECT_EQ(host::compiler_identity(), identity);
}

TEST(HostKernels, BuiltInFunctionsGiveCudasResults) {
  const Compiled compiled = compile_sample("functions.cu");
  for (const char* kernel : {"integers", "floats", "rounding", "atomics", "halves"}) {
    EXPECT_EQ(compiled.run(kernel, {}), "");
  }
}

TEST(HostKernels, EveryThreadRunsOnceWithItsIndices) {
  constexpr int kThreads = 5 * 3 * 2;
  constexpr std::uint32_t kFar = (1U << 31) - 13;
  for (const bool waits : {false, true}) {
    std::vector<int> cube(std::size_t{12} * kThreads);
    std::vector<int> far = cube;
    std::vector<int> expected = cube;
    for (int index = 5 * kThreads; index < 12 * kThreads; ++index) {
      expected[index] = (index / kThreads * 1000) + (index % kThreads);
    }
    threads().run("indices", {{2, 3, 2}, {5, 3, 2}, 5}, cube.data(), 0U, waits);
    threads().run("indices", {{kFar + 12, 1, 1}, {5, 3, 2}, kFar + 5}, far.data(), kFar, waits);
    EXPECT_EQ(cube, expected);
    EXPECT_EQ(far, expected);
  }
}

TEST(HostKernels, SharedMemoryBelongsToTheBlock) {
  const auto check = [](int count) {
    expect_outputs("reverse", count, [&](int thread) { return 4 * (count - 1 - thread); });
  };
  check(1024);
  const std::jthread other([&] { check(77); });
  check(1);
  check(100);
}

TEST(HostKernels, EachThreadHasAllOfItsStack) {
  expect_outputs("whole_stack", 65, [](int thread) { return thread; });
}

TEST(HostKernels, ReturnedThreadsLeaveBarriers) {
  expect_outputs("count_after_returns", 70, [](int thread) { return thread % 3 == 0 ? -1 : 2310; });
}

TEST(HostKernels, CollectivesFollowMasksAndWidths) {
  expect_outputs("warp_sum", 35, [](int thread) { return thread < 32 ? 496 : 99; });
  expect_outputs("segments", 32, [](int lane) {
    return ((lane % 8 < 3 ? lane : lane - 3) * 10000) + ((lane % 8 < 5 ? lane + 3 : lane) * 100) +
           (lane & ~8);
  });
  expect_outputs("divergent_masks", 32,
                 [](int lane) { return (lane % 2 * 240) + (lane < 30 ? 5 : 2); });
  expect_outputs("active", 40, [](int thread) {
    const int lanes = thread < 32 ? 32 : 8;
    return (thread % 4 == 1 ? lanes / 4 * 100 : 0) + lanes;
  });
  expect_outputs("tiles", 48, [](int thread) {
    const int tile = thread / 8;
    return (((64 * tile) + 28) * 1000) + (tile * 100) + 3;
  });
}

TEST(HostKernels, ThreadsMayTalkWithoutBarriers) {
  expect_outputs("in_step", 32, [](int lane) { return lane + 1; });
  expect_outputs("take_turns", 40, [](int thread) { return 39 - thread; });
}

TEST(HostKernels, AThreadHasAsMuchLocalMemoryAsOnAGpu) {
  expect_outputs("large_frame", 3, [](int thread) { return thread; });
}

TEST(HostKernels, AFailureEndsTheGridAndNothingElse) {
  for (const bool waits : {false, true}) {
    for (const int culprit : {0, 17, 39}) {
      std::vector<int> finished(3);
      const std::string cause =
          threads().run("fails", {{3, 1, 1}, {40, 1, 1}}, finished.data(), culprit, waits);
      EXPECT_TRUE(contains(cause, "threads.cu:"));
      EXPECT_TRUE(contains(cause, "`fine` failed in block (1, 0, 0), thread (" +
                                      std::to_string(culprit) + ", 0, 0)"));
      EXPECT_EQ(finished, (std::vector{40, waits ? 0 : culprit, 0}));
    }
  }
  EXPECT_TRUE(contains(threads().run("traps", {}), "__trap()"));
  EXPECT_TRUE(contains(threads().run("deadlocks", {.threads = {64, 1, 1}}),
                       "lanes 0xffff0000 wait at __syncthreads()"));
  expect_outputs("warp_sum", 32, [](int) { return 496; });
}

TEST(HostKernels, TheRunningKernelHasAName) {
  static std::string seen;
  threads().run("calls_back", {}, +[] { seen = running_cpu_kernel(); });
  EXPECT_EQ(seen, "calls_back");
  EXPECT_EQ(running_cpu_kernel(), nullptr);
}

}  // namespace
}  // namespace ringlane::host_test

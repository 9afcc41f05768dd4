// Compiling with NVRTC, which needs no GPU, and the cache in front of both compilers.
#include <gtest/gtest.h>

#include <filesystem>
#include <ringlane/program.hpp>

#include "compile/image.hpp"
#include "compile/nvrtc/library.hpp"
#include "compile_support.hpp"

namespace ringlane::detail {
namespace {

namespace fs = std::filesystem;
using compile_test::Folder;
using compile_test::mentions;
using compile_test::refuses;
using compile_test::Variable;
using Kind = Parameter::Kind;

constexpr std::string_view kTarget = "sm_90";

void skip_without_nvrtc() {
  try {
    nvrtc::Library::get();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
}

const KernelInfo& named(const Image& image, std::string_view name) {
  for (const KernelInfo& kernel : image.kernels) {
    if (kernel.name == name) {
      return kernel;
    }
  }
  throw std::out_of_range("no kernel " + std::string(name));
}

class Nvrtc : public testing::Test {
 protected:
  void SetUp() override { skip_without_nvrtc(); }

  static Image build(std::string_view source, const CompileOptions& options = {}) {
    return compile_image(source, kTarget, options);
  }

  Folder folder;
  Variable no_cache{"RINGLANE_CACHE_SIZE", "0"};
};

TEST(NvrtcLibrary, SaysWhatIsMissing) {
  const Folder folder;
  EXPECT_TRUE(refuses([&] { return nvrtc::Library::choose({folder / "libnvrtc.so"}, {{12, 4}}); },
                      "CUDA toolkit up to 12.4", ErrorCode::unsupported));
  EXPECT_TRUE(refuses([] { return nvrtc::Library::choose({"libm.so.6"}, {}); },
                      "lacks nvrtcVersion", ErrorCode::unsupported));
}

TEST(NvrtcVersions, NamesPtxThatIsNewerThanTheDriver) {
  const auto cause = [](const std::string& version, int driver) {
    const std::string ptx = "// Was .version 99.0\r\n\t.version " + version + "\r\n.target sm_75";
    return nvrtc::ptx_too_new_for_driver(ptx, nvrtc::CudaVersion::from_number(driver)).value_or("");
  };
  EXPECT_EQ(cause("7.8", 12000), "");
  EXPECT_EQ(cause("8.5", 12050), "");
  EXPECT_EQ(cause("8.8", 13000), "");
  EXPECT_TRUE(mentions(cause("8.5", 12040), "nvidia-cuda-nvrtc-cu12==12.4.*"));
  EXPECT_TRUE(
      mentions(cause("8.7", 12070), "from CUDA 12.8, but the NVIDIA driver is for CUDA 12.7"));
  EXPECT_TRUE(mentions(cause("9.1", 13000), "nvidia-cuda-nvrtc==13.0.*"));
}

TEST_F(Nvrtc, GivesPtxACubinAndResources) {
  const Image image = build(R"(
    namespace tables { __constant__ float gain[4]; }
    __global__ void __launch_bounds__(128) turn(float* data) {
      __shared__ float tile[128];
      tile[threadIdx.x] = data[threadIdx.x] * tables::gain[0];
      __syncthreads();
      data[threadIdx.x] = tile[127 - threadIdx.x];
    }
    __global__ void talk() { printf("hello"); })");
  EXPECT_TRUE(mentions(image.ptx, ".target sm_90\n"));
  EXPECT_EQ(read_image(image.binary).binary, image.binary);
  EXPECT_EQ(image.log, "");
  ASSERT_EQ(image.variables.size(), 1);
  EXPECT_EQ(image.variables[0].name, "tables::gain");

  const KernelInfo& turn = named(image, "turn");
  EXPECT_EQ(turn.symbol, "_Z4turnPf");
  EXPECT_EQ(turn.max_block, 128);
  EXPECT_EQ(turn.preferred_multiple, 32);
  EXPECT_GT(turn.registers, 0);
  EXPECT_EQ(turn.shared_bytes, 512);
  EXPECT_EQ(turn.spill_bytes, 0);
  EXPECT_EQ(turn.path, Path::resident);
  EXPECT_EQ(named(image, "talk").path, Path::launch);
  EXPECT_TRUE(mentions(named(image, "talk").reason, "printf"));
}

TEST_F(Nvrtc, LaunchesAKernelThatNeedsManyRegistersAndReportsSpills) {
  constexpr std::string_view kSource = R"(
    __global__ void hoard(volatile float* data) {
      float held[160];
      _Pragma("unroll") for (int i = 0; i < 160; ++i) held[i] = data[i];
      _Pragma("unroll") for (int i = 0; i < 160; ++i) data[i] = held[159 - i];
    })";
  const KernelInfo free = build(kSource).kernels.at(0);
  EXPECT_EQ(free.path, Path::launch);
  EXPECT_TRUE(mentions(free.reason, "registers"));
  EXPECT_LT(free.max_block, 1024);
  EXPECT_GT(build(kSource, {.compiler_options = {"--maxrregcount=32"}}).kernels.at(0).spill_bytes,
            0);
}

TEST_F(Nvrtc, KnowsParametersWhateverTheLinkage) {
  const std::string parameters =
      "(const float* __restrict__ in, Count count, signed char step, bool flag, Mode mode, "
      "Pair pair, double scale) {}\n";
  const Image image = build(
      "using Count = unsigned long long; enum class Mode : short {}; struct Pair { int a, b; };\n"
      "__global__ void mangled" +
      parameters + "extern \"C\" __global__ void plain" + parameters +
      "namespace deep { extern \"C\" __global__ void nested" + parameters + "}");
  const std::vector<Parameter> expected{
      {"in", "const float*", Kind::pointer, 8, 0},
      {"count", "unsigned long long", Kind::unsigned_integer, 8, 8},
      {"step", "signed char", Kind::signed_integer, 1, 16},
      {"flag", "bool", Kind::boolean, 1, 17},
      {"mode", "Mode", Kind::integer, 2, 18},
      {"pair", "Pair", Kind::aggregate, 8, 20},
      {"scale", "double", Kind::floating, 8, 32}};
  const auto fields = [](const Parameter& each) {
    return std::tie(each.name, each.type, each.kind, each.size_bytes, each.offset_bytes);
  };
  for (const char* name : {"mangled", "plain", "nested"}) {
    for (std::size_t index = 0; index < expected.size(); ++index) {
      EXPECT_EQ(fields(named(image, name).parameters.at(index)), fields(expected[index])) << name;
    }
  }
}

TEST_F(Nvrtc, DoesNotGuessAtAKernelThatItCannotName) {
  const Image image = build(R"(
    #define MAKE(name) extern "C" __global__ void name(float* data) {}
    MAKE(visible)
    namespace inner { MAKE(hidden) MAKE(shadowed) }
    __global__ void shadowed(long other) {})");
  for (const KernelInfo& kernel : image.kernels) {
    if (kernel.symbol == "hidden" || kernel.symbol == "shadowed") {
      EXPECT_EQ(kernel.parameters.at(0).kind, Kind::integer) << kernel.symbol;
    }
  }
  EXPECT_EQ(named(image, "hidden").parameters.at(0).name, "");
  EXPECT_EQ(named(image, "visible").parameters.at(0).kind, Kind::pointer);
}

TEST_F(Nvrtc, InstantiatesTemplatesUnderTheNamesGiven) {
  constexpr std::string_view kSource =
      R"(
    template <class T> struct Traits { using Pointer = T*; };
    namespace blas {
    template <class T, unsigned N> __global__ void fill(typename Traits<T>::Pointer out, T value) {}
    })";
  const Image image =
      build(kSource, {.instantiate = {"blas::fill<float, 4>", "blas::fill<int,8>"}});
  EXPECT_EQ(named(image, "blas::fill<float, 4>").parameters.at(1).kind, Kind::floating);
  EXPECT_EQ(named(image, "blas::fill<int,8>").parameters.at(0).type, "int*");
  EXPECT_EQ(named(image, "blas::fill<int,8>").parameters.at(1).name, "value");
  EXPECT_TRUE(refuses([&] { build(kSource, {.instantiate = {"nope<int>"}}); }, "nope",
                      ErrorCode::compile_failed));
}

TEST_F(Nvrtc, ReportsTheUsersFileAndLine) {
  const std::string path =
      folder.write("bad.cu", "\uFEFF__global__ void k() {\r\n  oops;\r\n}\r\n");
  EXPECT_TRUE(refuses([&] { compile_file(path, kTarget); }, path + "(2): error",
                      ErrorCode::compile_failed));

  const std::string log = build("\n__global__ void k() { int idle; }", {.name = "w.cu"}).log;
  EXPECT_TRUE(mentions(log, "w.cu(2): warning"));
  EXPECT_FALSE(mentions(log, "ptxas"));
}

TEST_F(Nvrtc, FindsDefinesAndHeadersOfEveryKind) {
  folder.write("math.h", "constexpr int kOwn = 1;");
  folder.write("other/math.h", "#error the file's own folder comes first");
  folder.write("other/saved.h", "\uFEFF#pragma once\r\n#include \"deep/inner.h\"\r\n");
  folder.write("other/deep/inner.h", "#pragma once\nconstexpr int kInner = 2;");
  const std::string path = folder.write("k.cu", R"(
    #include "math.h"
    #include <saved.h>
    #include "other/deep/inner.h"
    #include <held/outer.h>
    static_assert(kOwn + kInner + kHeld + SUM(1, 3) + EXTRA == 15);)");
  const Binary binary = compile_file(path, kTarget,
                                     {.defines = {{"SUM(a,b)", "(a + b)"}},
                                      .include_directories = {folder / "other"},
                                      .headers = {{"held/outer.h", "#include \"inner.h\""},
                                                  {"held/inner.h", "enum { kHeld = 3 };"}},
                                      .compiler_options = {"-DEXTRA=5"}});
  EXPECT_EQ(binary.log, "");
}

TEST_F(Nvrtc, TakesTheUsualIncludeLines) {
  if (nvrtc::Library::get().include_directories().empty()) {
    GTEST_SKIP() << "CUDA's headers are not installed";
  }
  std::string source;
  for (const char* header : {"algorithm",   "array",       "assert.h",
                             "cassert",     "cfloat",      "climits",
                             "cmath",       "cstddef",     "cstdint",
                             "cstdio",      "cstdlib",     "cstring",
                             "limits",      "math.h",      "stdint.h",
                             "stdio.h",     "tuple",       "type_traits",
                             "utility",     "cuda.h",      "cuda_runtime.h",
                             "cuda_fp16.h", "mma.h",       "cooperative_groups.h",
                             "cub/cub.cuh", "cuda/atomic", "ringlane/device/api.cuh"}) {
    source += "#include <" + std::string(header) + ">\n";
  }
  const Image image = build(source + R"(
    static_assert(std::is_same_v<std::uint64_t, cuda::std::uint64_t> && sizeof(uint8_t) == 1);
    static_assert(std::numeric_limits<float>::max() == FLT_MAX && std::min(M_PI, 3.0) == 3);
    __global__ void sum(float* data, __half scale) {
      const float root = std::sqrt(data[cooperative_groups::this_thread_block().thread_rank()]);
      *data = cub::BlockReduce<float, 64>().Sum(fminf(root, INFINITY)) * __half2float(scale);
    })");
  EXPECT_EQ(image.log, "");
  EXPECT_EQ(named(image, "sum").parameters.at(1).kind, Kind::aggregate);
}

TEST_F(Nvrtc, TakesAVariantOfTheTargetAndNoOther) {
  const auto with = [](const std::vector<std::string>& options) {
    return build("extern \"C\" __global__ void k(int n) {}", {.compiler_options = options});
  };
  const Image image = with({"--gpu-architecture", "compute_90a"});
  EXPECT_TRUE(mentions(image.ptx, ".target sm_90a"));
  EXPECT_NE(image.binary, "");
  EXPECT_EQ(image.kernels.at(0).parameters.at(0).kind, Kind::signed_integer);
  EXPECT_TRUE(refuses([&] { with({"-arch=sm_80"}); }, "does not match"));
  EXPECT_TRUE(refuses([&] { with({"-rdc=true"}); }, "whole program"));
  EXPECT_TRUE(refuses([&] { with({"--nonsense"}); }, "--nonsense", ErrorCode::compile_failed));
  EXPECT_TRUE(refuses([] { compile("", "sm_20"); }, "sm_90, ", ErrorCode::unsupported));
}

/// A header names the kernel, so the kernel's name tells which header was compiled.
class CachedCompile : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (GetParam() == kTarget) {
      skip_without_nvrtc();
    }
    folder.write("late/name.h", "#define NAME one");
  }

  [[nodiscard]] Binary build(const std::string& include = "<name.h>") const {
    return compile("#include " + include + "\n__global__ void NAME() {}", GetParam(),
                   {.defines = {{"HEADER", "<name.h>"}},
                    .include_directories = {folder / "early", folder / "late"}});
  }

  [[nodiscard]] std::string only_entry() const {
    std::vector<std::string> entries;
    for (const auto& file : fs::directory_iterator(folder / "cache/kernels")) {
      if (file.path().extension() == ".rlimage") {
        entries.push_back(file.path());
      }
    }
    EXPECT_EQ(entries.size(), 1);
    return entries.at(0);
  }

  Folder folder;
  Variable directory{"RINGLANE_CACHE_DIR", folder / "cache"};
  Variable size{"RINGLANE_CACHE_SIZE", std::nullopt};
};

TEST_P(CachedCompile, IsReusedUntilItIsDamaged) {
  Image marked = read_image(build().bytes);
  marked.log = "from the cache";
  compile_test::write_text(only_entry(), write_image(marked));
  EXPECT_EQ(build().log, "from the cache");

  fs::resize_file(only_entry(), 100);
  EXPECT_EQ(build().log, "");
  EXPECT_EQ(read_image(read_file(only_entry(), kMaxImageBytes)).kernels.at(0).name, "one");
}

TEST_P(CachedCompile, FollowsAnEditedOrShadowedHeader) {
  EXPECT_EQ(build().kernels.at(0).name, "one");
  folder.write("late/name.h", "#define NAME two");
  EXPECT_EQ(build().kernels.at(0).name, "two");
  folder.write("early/name.h", "#define NAME three");
  EXPECT_EQ(build().kernels.at(0).name, "three");
}

TEST_P(CachedCompile, FollowsAHeaderThatAMacroNames) {
  EXPECT_EQ(build("HEADER").kernels.at(0).name, "one");
  folder.write("late/name.h", "#define NAME two");
  EXPECT_EQ(build("HEADER").kernels.at(0).name, "two");
}

INSTANTIATE_TEST_SUITE_P(Targets, CachedCompile, testing::Values("cpu", "sm_90"),
                         [](const auto& each) { return std::string(each.param); });

}  // namespace
}  // namespace ringlane::detail

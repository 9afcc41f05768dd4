// The fatbin reader, on what NVIDIA's own tools write. This needs no GPU.
#include "compile/fatbin.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "compile/host/workspace.hpp"
#include "compile/ptx/adapter.hpp"
#include "compile_support.hpp"

namespace ringlane::detail {
namespace {

using compile_test::mentions;
using compile_test::refuses;

class Fatbin : public testing::Test {
 protected:
  void SetUp() override {
    if (!host::find_program("ptxas") || !host::find_program("fatbinary")) {
      GTEST_SKIP() << "there is no ptxas or no fatbinary on the PATH";
    }
  }

  std::string run(const std::string& program, std::vector<std::string> arguments,
                  const std::string& product) const {
    arguments.insert(arguments.begin(), host::find_program(program).value_or(program));
    const host::Workspace::Outcome outcome = folder_.run(arguments, product);
    EXPECT_TRUE(outcome.product) << outcome.log;
    return outcome.product.value_or("");
  }

  /// Each of these writes a file, and gives the option that puts it in a fatbin.
  std::string ptx(const std::string& architecture) const {
    std::string text = fmt::format(".version 8.0\n.target sm_{}\n.address_size 64\n", architecture);
    for (int kernel = 0; kernel < 20; ++kernel) {  // Enough to be worth compressing.
      text += fmt::format(".visible .entry kernel_number_{}()\n{{\nret;\n}}\n", kernel);
    }
    folder_.write(architecture + ".ptx", text);
    return fmt::format("--image3=kind=ptx,sm={},file={}", architecture,
                       folder_.path(architecture + ".ptx"));
  }

  std::string cubin(const std::string& architecture, const std::string& origin) const {
    ptx(origin);
    const std::string name = architecture + ".cubin";
    run("ptxas",
        {"-arch=sm_" + architecture, folder_.path(origin + ".ptx"), "-o", folder_.path(name)},
        name);
    return fmt::format("--image3=kind=elf,sm={},file={}", architecture, folder_.path(name));
  }

  std::string fatbin(std::vector<std::string> options) const {
    options.insert(options.begin(), {"-64", "--create=" + folder_.path("all")});
    return run("fatbinary", options, "all");
  }

  /// The target of the PTX that is found, or the reason why none is.
  static std::string found_in(const std::string& bytes, std::uint32_t gpu) {
    const DriverImage image = find_driver_image(bytes.c_str());
    EXPECT_EQ(image.bytes.size(), bytes.size());
    const PtxSource source = find_ptx(image, gpu);
    return source.text.empty() ? source.reason : ptx::Module::parse(source.text).target();
  }

  host::Workspace folder_;
};

TEST_F(Fatbin, IsReadUnderEachCompression) {
  const std::vector<std::string> images{cubin("90", "90"), ptx("90")};
  const std::string plain = fatbin({images[0], images[1], "--compress=false"});
  EXPECT_EQ(found_in(plain, 90), "sm_90");
  const bool has_modes =
      mentions(folder_.run({host::find_program("fatbinary").value_or(""), "--help"}, "log").log,
               "compress-mode");
  for (const std::string mode : {"speed", "size"}) {  // LZ4 and zstd, since CUDA 12.8.
    const std::string packed = fatbin(
        {images[0], images[1], "--compress-all", has_modes ? "--compress-mode=" + mode : "-64"});
    EXPECT_LT(packed.size(), plain.size() / 2);
    EXPECT_EQ(find_ptx({packed}, 90).text, find_ptx({plain}, 90).text);
    std::string damaged = packed;
    damaged.replace(damaged.size() - 100, 90, 90, '\xff');
    EXPECT_TRUE(mentions(found_in(damaged, 90), "damaged"));
  }
}

TEST_F(Fatbin, GivesThePtxOfTheCodeThatTheDriverChooses) {
  const std::string bytes = fatbin(
      {cubin("80", "75"), cubin("89", "86"), cubin("90", "80"), ptx("75"), ptx("80"), ptx("89")});
  EXPECT_TRUE(mentions(found_in(bytes, 70), "no PTX for sm_70"));
  EXPECT_EQ(found_in(bytes, 75), "sm_75");
  EXPECT_EQ(found_in(bytes, 86), "sm_75");
  EXPECT_TRUE(mentions(found_in(bytes, 89), "compute_86"));
  EXPECT_EQ(found_in(bytes, 90), "sm_80");
  EXPECT_EQ(found_in(bytes, 120), "sm_89");
  const compile_test::Variable forced("CUDA_FORCE_PTX_JIT", "1");
  EXPECT_EQ(found_in(bytes, 90), "sm_89");
}

TEST_F(Fatbin, TellsArchitectureSpecificCodeApart) {
  const std::string bytes = fatbin({cubin("90a", "90a"), ptx("90"), ptx("90a")});
  EXPECT_EQ(found_in(bytes, 90), "sm_90a");
  EXPECT_EQ(found_in(bytes, 100), "sm_90");
  EXPECT_TRUE(mentions(found_in(fatbin({ptx("90"), ptx("90a")}), 90), "several"));
}

TEST_F(Fatbin, HeedsTheAssemblersOptions) {
  const auto with = [&](const std::string& options) {
    return find_ptx({fatbin({"--cmdline=" + options, ptx("90")})}, 90);
  };
  EXPECT_TRUE(mentions(with("--compile-only").reason, "relocatable"));
  EXPECT_TRUE(mentions(with("-O0").reason, "-O0"));
  EXPECT_TRUE(with("--fmad false").text.ends_with(ptx::kUnfusedMark));
  EXPECT_EQ(with("-maxrregcount=40").reason, "");
}

TEST_F(Fatbin, IsFoundThroughItsWrapper) {
  const std::string bytes = fatbin({ptx("90")});
  struct {
    std::uint32_t magic = 0x466243b1;
    std::uint32_t version = 1;
    const char* data = nullptr;
  } wrapper{.data = bytes.data()};
  EXPECT_EQ(find_driver_image(&wrapper).bytes, bytes);
  EXPECT_EQ(find_ptx(find_driver_image(&wrapper), 90).reason, "");
  wrapper.version = 2;
  EXPECT_TRUE(mentions(find_ptx(find_driver_image(&wrapper), 90).reason, "relocatable"));
  EXPECT_TRUE(refuses([&] { find_driver_image(bytes.data(), bytes.size() - 1); }, "past its end"));
}

TEST_F(Fatbin, CubinsAndPtxAreMeasuredToo) {
  cubin("90", "75");
  EXPECT_TRUE(mentions(found_in(read_file(folder_.path("90.cubin"), 1 << 20), 90), "cubin"));
  EXPECT_EQ(found_in(read_file(folder_.path("75.ptx"), 1 << 20), 90), "sm_75");
  EXPECT_TRUE(mentions(found_in("", 90), "neither"));
}

}  // namespace
}  // namespace ringlane::detail

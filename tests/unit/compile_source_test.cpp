// Reading files and source text. No compiler runs here.
#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <ringlane/program.hpp>

#include "compile/image.hpp"
#include "compile/includes.hpp"
#include "compile/kernels.hpp"
#include "compile/signature.hpp"
#include "compile/source.hpp"
#include "compile_support.hpp"

namespace ringlane::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using compile_test::Folder;
using compile_test::mentions;
using compile_test::refuses;
using Kind = Parameter::Kind;
using Strings = std::vector<std::string>;

constexpr std::string_view kPtx = R"(// Written by hand.
.version 8.0
.target sm_80
.address_size 64
.visible .global .u32 counter;
.visible .entry scale(.param .u64 data, .param .f32 scale_param_1, .param .align 4 .b8 pair[8])
.maxntid 128, 1, 1
{
  ret;
}
)";

TEST(Files, AreReplacedWholeThroughLinks) {
  const Folder folder;
  const std::string path = folder.write("real", "old");
  fs::create_symlink(path, folder / "link");
  compile_test::write_text(folder / "link", "new");
  EXPECT_EQ(read_file(path, 3), "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
}

TEST(Files, LeaveNothingBehindAFailedWrite) {
  const Folder folder;
  folder.write("out/kept", "");
  EXPECT_TRUE(refuses([&] { compile_test::write_text(folder / "out", "bytes"); }, "cannot write"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / ""), {}), 1);
}

TEST(Files, AreRefusedWithTheCause) {
  const Folder folder;
  const auto build = [](const std::string& path) { compile_file(path, "sm_90"); };
  EXPECT_TRUE(refuses([&] { build(folder / "gone.cu"); }, "gone.cu': No such file"));
  EXPECT_TRUE(refuses([&] { build(folder / ""); }, "is a folder"));
  EXPECT_TRUE(refuses([&] { build(folder.write("junk.cu", "a\n\x01\x02")); }, "not text: line 2"));
  EXPECT_TRUE(refuses([&] { build(folder.write("cut.cubin", "\177ELF")); }, "cut.cubin"));
  EXPECT_TRUE(refuses([] { read_file("/dev/zero", 100); }, "limit of 100 bytes"));

  const std::string huge = folder.write("huge.cu", "");
  fs::resize_file(huge, kMaxImageBytes + 1);
  EXPECT_TRUE(refuses([&] { build(huge); }, "larger than the limit"));
}

TEST(Source, IsTheSameHoweverItWasSaved) {
  for (const std::string_view saved :
       {"a\né\n"sv, "a\r\né\r\n"sv, "a\ré\r"sv, "\uFEFFa\né\n"sv, "a\né\n\0"sv,
        "\xFF\xFE\x61\0\r\0\n\0\xE9\0\n\0"sv, "\xFE\xFF\0a\0\n\0\xE9\0\n"sv}) {
    EXPECT_EQ(clean_source(saved, "k.cu"), "a\né\n");
  }
  EXPECT_TRUE(refuses([] { clean_source("\xFF\xFE\x61\0z"sv, "k.cu"); }, "UTF-16"));
}

TEST(Source, IsPtxByItsContentOrItsName) {
  EXPECT_TRUE(is_ptx(kPtx, "source.cu"));
  EXPECT_TRUE(is_ptx("", "K.PTX"));
  EXPECT_FALSE(is_ptx("// .version 8.0\nint a;", "ptx"));
}

TEST(Source, OfAnyShapeCanBeScanned) {
  const Strings pieces{"__global__ ", "namespace ", "#include", "__has_include",
                       "k",           "R\"",        "\"",       "'",
                       "(",           ")",          "<",        ">",
                       "{",           "}",          "[",        "]",
                       ",",           ";",          "/*",       "//",
                       "\\",          "\n"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (auto left = random() % 12; left > 0; --left) {
      text += pieces[random() % pieces.size()];
    }
    Declarations declarations;
    declarations.scan(text);
    EXPECT_EQ(declarations.parameter_names("k", 2).size(), 2) << text;
    EXPECT_TRUE(find_includes(text, {.name = "/nowhere/k.cu"}).files.empty()) << text;
  }
}

TEST(Signature, ANameThatWouldBeHugeStaysMangled) {
  // Each parameter is a pair of the one before.
  constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string parameters = "1pIiiE";
  for (const char digit : kDigits) {
    parameters += std::string("S_IS") + digit + "_S" + digit + "_E";
    if (digit == '0') {
      EXPECT_EQ(parameter_types("_Z1k" + parameters),
                (std::vector<std::string>{"p<int, int>", "p<p<int, int>, p<int, int> >"}));
    }
  }
  for (const std::string& symbol : {"_Z1k" + parameters, "_Z1kDpFv" + parameters + "E"}) {
    EXPECT_EQ(source_name(symbol), symbol);
  }
}

TEST(Symbols, GiveNamesAndTypes) {
  EXPECT_EQ(source_name("i"), "i");
  EXPECT_EQ(source_name("_ZN6tables4gainE"), "tables::gain");
  EXPECT_EQ(source_name("_ZN4blas5scaleIfEEvPT_S1_"), "blas::scale<float>");
  EXPECT_EQ(source_name("_ZN12_GLOBAL__N_11kEPi"), "k");
  EXPECT_EQ(source_name("_ZN8__main__5saxpyB2v1B4cw51Ef10float32_2a"), "__main__::saxpy");
  EXPECT_EQ(parameter_types("_Z1kv"), Strings{});
  EXPECT_EQ(parameter_types("_Z1kPKf4PairIifEPFiiiE"),
            (Strings{"const float*", "Pair<int, float>", "int (*)(int, int)"}));
  EXPECT_EQ(parameter_types("saxpy"), std::nullopt);

  EXPECT_EQ(kind_of_type("float (*) [4]"), Kind::pointer);
  EXPECT_EQ(kind_of_type("int Pair::*"), std::nullopt);
  EXPECT_EQ(kind_of_type("Traits<void (*)()>::type"), std::nullopt);
}

TEST(Declarations, NameParametersOnlyWhereTheyAreSure) {
  Declarations found;
  found.scan(R"(
    // __global__ void plain(int in_comment, int b, int c, int d);
    #define KERNEL __global__ void plain(int in_macro, int b, int c, int d) {}
    __global__ void plain(float* declared, float (*)[4], Pair<int, int>, int);
    __global__ void __launch_bounds__(256) plain(const float* __restrict__ x, float (*rows)[4],
                                                 Pair<int, int> pair, int n = f(1, 2)) {}
    __global__ void unnamed(unsigned int, const Size, struct S, a::B, float array[N]) {}
    __global__ void overloaded(int* data, int count) {}
    __global__ void overloaded(float* data, float factor) {}
    namespace a::b { template <class T> __global__ void twice(T inner) { if (inner) {} } }
    __global__ void twice(int outer) {}
    template <class... T> __global__ void packed(int first, T... rest) {}
  )");
  EXPECT_EQ(found.parameter_names("plain", 4), (Strings{"x", "rows", "pair", "n"}));
  EXPECT_EQ(found.parameter_names("plain", 2), (Strings{"", ""}));
  EXPECT_EQ(found.parameter_names("unnamed", 5), (Strings{"", "", "", "", "array"}));
  EXPECT_EQ(found.parameter_names("overloaded", 2), (Strings{"data", ""}));
  EXPECT_EQ(found.parameter_names("a::b::twice<int>", 1), Strings{"inner"});
  EXPECT_EQ(found.parameter_names("twice", 1), Strings{"outer"});
  EXPECT_EQ(found.parameter_names("packed<int, int>", 3), (Strings{"first", "", ""}));
}

TEST(Includes, AreFollowedEverywhereThatACompilerLooks) {
  const Folder folder;
  folder.write("beside.h", "#include \"sub/nested.h\"\n");
  folder.write("sub/nested.h", "#include \"../beside.h\"\n# /* spaced */ include <listed.h>\n");
  folder.write("one/listed.h", "#if __has_include(<asked.h>)\n#endif\n");
  folder.write("two/asked.h", "");
  folder.write("two/first.h", "");
  folder.write("two/commented.h", "");
  const Includes found = find_includes(
      "#include <memory.h>\n// #include <commented.h>\n#include \"beside.h\"\n#include <cmath>",
      {.name = folder / "k.cu",
       .include_directories = {folder / "one"},
       .headers = {{"memory.h", "#include <listed.h>"}},
       .compiler_options = {"-I", folder / "two", "--pre-include=first.h"}});

  Strings names;
  for (const auto& [path, file] : found.files) {
    names.push_back(fs::path(path).filename());
  }
  EXPECT_EQ(names, (Strings{"beside.h", "listed.h", "nested.h", "asked.h", "first.h"}));
  EXPECT_TRUE(found.is_complete);
  EXPECT_FALSE(find_includes("#include HEADER\n", {}).is_complete);
}

TEST(CompileOptions, AreChecked) {
  const auto build = [](const CompileOptions& options) { compile("", "sm_90", options); };
  EXPECT_TRUE(refuses([] { compile("", "sm90"); }, "unknown target 'sm90'"));
  EXPECT_TRUE(refuses([&] { build({.defines = {{"A B", "1"}}}); }, "cannot define 'A B'"));
  EXPECT_TRUE(refuses([&] { build({.defines = {{"A", "1\nint b;"}}}); }, "line break"));
  EXPECT_TRUE(refuses([&] { build({.instantiate = {""}}); }, "empty"));
}

TEST(PtxSource, IsDescribedWithNoCompiler) {
  const Image image = compile_image(kPtx, "SM_90", {});
  EXPECT_EQ(image.target, "sm_90");
  EXPECT_EQ(image.ptx, kPtx);
  EXPECT_EQ(image.binary, "");
  EXPECT_EQ(image.variables.at(0).name, "counter");

  const KernelInfo& kernel = image.kernels.at(0);
  EXPECT_EQ(kernel.max_block, 128);
  EXPECT_EQ(kernel.path, Path::resident);
  EXPECT_EQ(kernel.registers, std::nullopt);
  ASSERT_EQ(kernel.parameters.size(), 3);
  EXPECT_EQ(kernel.parameters[0].name, "data");
  EXPECT_EQ(kernel.parameters[0].kind, Kind::integer);
  EXPECT_EQ(kernel.parameters[1].name, "");
  EXPECT_EQ(kernel.parameters[1].kind, Kind::floating);
  EXPECT_EQ(kernel.parameters[2].kind, Kind::aggregate);
  EXPECT_EQ(kernel.parameters[2].offset_bytes, 12);
}

TEST(PtxSource, IsRefusedWhereItCannotRun) {
  EXPECT_TRUE(refuses([] { compile(kPtx, "cpu"); }, "is PTX"));
  EXPECT_TRUE(refuses([] { compile(kPtx, "sm_75"); }, "PTX for sm_80"));
}

TEST(CompiledFile, IsTakenOnlyForItsKindOfTarget) {
  const Folder folder;
  const std::string bytes = compile(kPtx, "sm_90").bytes;
  const std::string path = folder.write("k.bin", bytes);
  EXPECT_EQ(compile_file(path, "sm_90").bytes, bytes);
  EXPECT_TRUE(refuses([&] { compile_file(path, "cpu"); }, "compiled for sm_90"));
  EXPECT_TRUE(refuses([&] { compile(bytes, "sm_90"); }, "Device::load"));
}

TEST(Resources, ComeFromTheAssemblersLogAndLimitTheKernel) {
  std::vector<KernelInfo> kernels{{.symbol = "k", .max_block = 1024, .path = Path::resident}};
  read_resources(R"(ptxas info    : Function properties for k
    24 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 129 registers, used 1 barriers, 256 bytes smem, 368 bytes cmem[0]
ptxas info    : Function properties for helper
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads)",
                 kernels);
  KernelInfo& kernel = kernels[0];
  EXPECT_EQ(kernel.spill_bytes, 16);
  EXPECT_EQ(kernel.shared_bytes, 256);
  EXPECT_EQ(kernel.max_block, 384);

  KernelInfo fitting = kernel;
  fitting.registers = kMaxResidentRegisters;
  apply_register_limit(fitting);
  EXPECT_EQ(fitting.path, Path::resident);
  apply_register_limit(kernel);
  EXPECT_EQ(kernel.path, Path::launch);
  EXPECT_TRUE(mentions(kernel.reason, "129 registers"));
}

}  // namespace
}  // namespace ringlane::detail

#include <elf.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>

#include "compile/hash.hpp"
#include "compile/image.hpp"
#include "compile_support.hpp"

namespace ringlane::detail {
namespace {

using compile_test::refuses;
using Kind = Parameter::Kind;

constexpr std::size_t kVersionOffset = 8;
constexpr std::size_t kChecksumOffset = 16;
constexpr std::size_t kPayloadOffset = 32;

/// Written by version 1 and never to be regenerated: users keep files like it.
std::string stored_version_1() {
  return read_file(RINGLANE_SOURCE_DIR "/tests/unit/image_version_1.rlimage", kMaxImageBytes);
}

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string with_number(std::string bytes, std::size_t offset, std::uint64_t value) {
  return bytes.replace(offset, sizeof(value), bytes_of(value));
}

/// A header, a null section and a string table of `table_bytes`, of which one is there.
std::string tiny_cubin(std::uint16_t machine = EM_CUDA, std::uint64_t table_bytes = 1) {
  Elf64_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_machine = machine;
  header.e_shoff = sizeof(header);
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = 2;
  header.e_shstrndx = 1;
  Elf64_Shdr names{};
  names.sh_type = SHT_STRTAB;
  names.sh_offset = sizeof(header) + 2 * sizeof(Elf64_Shdr);
  names.sh_size = table_bytes;
  return bytes_of(header) + bytes_of(Elf64_Shdr{}) + bytes_of(names) + '\0';
}

std::string tiny_fatbin(std::uint64_t entry_bytes = 8) {
  return bytes_of(std::uint64_t{0x0010'0001'BA55ED50}) + bytes_of(std::uint64_t{24}) +
         bytes_of(std::uint64_t{0x00000010'0101'0002}) + bytes_of(entry_bytes) + "contents";
}

TEST(ImageFormat, Version1StaysReadable) {
  const Image image = read_image(stored_version_1());
  EXPECT_EQ(image.target, "sm_90");
  EXPECT_EQ(image.ptx, ".version 8.0");
  EXPECT_EQ(image.binary, std::string("a\0b", 3));
  EXPECT_EQ(image.log, "warning");
  ASSERT_EQ(image.variables.size(), 1);
  EXPECT_EQ(image.variables[0].name, "t::gain");
  EXPECT_EQ(image.variables[0].symbol, "_ZN1t4gainE");

  ASSERT_EQ(image.kernels.size(), 1);
  const KernelInfo& kernel = image.kernels[0];
  EXPECT_EQ(kernel.name, "fill");
  EXPECT_EQ(kernel.symbol, "_Z4fillPfj");
  EXPECT_EQ(kernel.max_block, 512);
  EXPECT_EQ(kernel.preferred_multiple, 32);
  EXPECT_EQ(kernel.registers, 10);
  EXPECT_EQ(kernel.shared_bytes, 0);
  EXPECT_EQ(kernel.spill_bytes, std::nullopt);
  EXPECT_EQ(kernel.path, Path::resident);
  EXPECT_EQ(kernel.reason, "it fits");

  ASSERT_EQ(kernel.parameters.size(), 2);
  EXPECT_EQ(kernel.parameters[0].kind, Kind::pointer);
  EXPECT_EQ(kernel.parameters[0].element, (ElementType{ElementType::Kind::floating, 4}));
  EXPECT_EQ(kernel.parameters[1].name, "n");
  EXPECT_EQ(kernel.parameters[1].type, "unsigned int");
  EXPECT_EQ(kernel.parameters[1].kind, Kind::unsigned_integer);
  EXPECT_EQ(kernel.parameters[1].size_bytes, 4);
  EXPECT_EQ(kernel.parameters[1].offset_bytes, 8);
}

TEST(ImageFormat, WritesEveryFieldAsVersion1Does) {
  EXPECT_EQ(write_image(read_image(stored_version_1())), stored_version_1());
}

TEST(ImageFormat, TakesTheRequiredBlockFromThePtx) {
  const Image compiled = compile_image(
      ".version 8.0\n.target sm_90\n.entry fixed() .reqntid 16, 8 { ret; }\n"
      ".entry bounded() .maxntid 128 { ret; }\n",
      "sm_90", {});
  for (const Image& image : {compiled, read_image(write_image(compiled))}) {
    EXPECT_EQ(image.kernels.at(0).required_block, Dim3(16, 8));
    EXPECT_EQ(image.kernels.at(1).required_block, std::nullopt);
  }
}

TEST(ImageFormat, RefusesEveryTruncation) {
  for (const std::string& whole : {stored_version_1(), tiny_cubin(), tiny_fatbin()}) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_TRUE(refuses([&] { read_image(whole.substr(0, size)); }, size < 8 ? "" : "truncated"));
    }
  }
}

TEST(ImageFormat, RefusesEveryChangedByteAndAnyAddedOne) {
  const std::string whole = stored_version_1();
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    EXPECT_TRUE(refuses([&] { read_image(changed); }, "ringlane image")) << at;
  }
  EXPECT_TRUE(refuses([&] { read_image(whole + '\n'); }, "follow its end"));
}

TEST(ImageFormat, NamesANewerVersion) {
  const std::string newer = with_number(stored_version_1(), kVersionOffset, 7);
  EXPECT_TRUE(refuses([&] { read_image(newer); }, "format version 7"));
}

TEST(ImageFormat, RefusesAbsurdNumbersUnderARightChecksum) {
  const std::string empty = write_image({});
  for (std::size_t at = kPayloadOffset; at < empty.size(); at += sizeof(std::uint64_t)) {
    for (const std::uint64_t absurd : {std::uint64_t{1000}, ~std::uint64_t{0}}) {
      std::string bytes = with_number(empty, at, absurd);
      bytes = with_number(bytes, kChecksumOffset, checksum(bytes.substr(kPayloadOffset)));
      EXPECT_TRUE(refuses([&] { read_image(bytes); }, "ringlane image is")) << at;
    }
  }

  Image image = read_image(stored_version_1());
  image.kernels[0].parameters[0].offset_bytes = std::size_t{1} << 40;
  EXPECT_TRUE(refuses([&] { read_image(write_image(image)); }, "limit"));
}

TEST(ImageFormat, TakesCubinsAndFatbinsAsTheyAre) {
  for (const std::string& bytes : {tiny_cubin(), tiny_fatbin()}) {
    const Image image = read_image(bytes);
    EXPECT_EQ(image.binary, bytes);
    EXPECT_EQ(image.target, "");
  }
}

TEST(ImageFormat, RefusesOtherBinaries) {
  EXPECT_TRUE(refuses([] { read_image(tiny_cubin(EM_X86_64)); }, "not a 64-bit cubin"));
  EXPECT_TRUE(refuses([] { read_image(tiny_cubin(EM_CUDA, ~std::uint64_t{0})); }, "past its end"));
  EXPECT_TRUE(refuses([] { read_image(tiny_fatbin(~std::uint64_t{0})); }, "past its end"));
  EXPECT_TRUE(refuses([] { read_image("__global__ void k() {}"); }, "must be compiled"));
}

}  // namespace
}  // namespace ringlane::detail

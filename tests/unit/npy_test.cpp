// What NumPy does not write any more, or never did. tests/cli checks against NumPy itself.
#include "io/npy.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <ringlane/error.hpp>

#include "base/output_file.hpp"

namespace ringlane::io {
namespace {

namespace fs = std::filesystem;

class NpyTest : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  static std::string npy(const std::string& dictionary, const std::string& elements) {
    return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(dictionary.size()) + '\0' +
           dictionary + elements;
  }

  static std::string npy(const std::string& descr, const std::string& shape,
                         const std::string& elements) {
    return npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}",
               elements);
  }

  [[nodiscard]] Array read(const std::string& contents) const {
    fs::remove(path_);
    std::ofstream(path_, std::ios::binary) << contents;
    return read_npy(path_);
  }

  void expect_refusal(const std::string& contents, const std::string& cause) const {
    try {
      ADD_FAILURE() << "read as " << describe(read(contents)) << ", not refused for " << cause;
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_EQ(error.code(), ErrorCode::invalid_argument);
      EXPECT_NE(message.find(path_), std::string::npos) << message;
      EXPECT_NE(message.find(cause), std::string::npos) << message;
    }
  }

  const fs::path folder_ = testing::TempDir() + "ringlane-npy-" + std::to_string(getpid());
  const std::string path_ = folder_ / "array.npy";
};

TEST_F(NpyTest, ReadsHeadersOfOtherWriters) {
  for (const char* dictionary : {
           "{'descr':'>u2','fortran_order':False,'shape':(2,)}",
           "{\"shape\": (2L,), \"fortran_order\": True, \"descr\": \">u2\",}\r\n",
           "  { 'descr' : '>u2' , 'fortran_order' : False , 'shape' : ( 2 ) }",
       }) {
    const Array array = read(npy(dictionary, "\x01\x02\x03\x04"));
    ASSERT_EQ(describe(array), "uint16 2") << dictionary;
    EXPECT_EQ(array.values<std::uint16_t>()[0], 0x0102);
    EXPECT_EQ(array.values<std::uint16_t>()[1], 0x0304);
  }
}

TEST_F(NpyTest, RefusesAFileCutAnywhere) {
  const std::string whole = npy("'<i2'", "(2, 2)", "12345678");
  expect_refusal("", "empty");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    expect_refusal(whole.substr(0, size), "truncated");
  }
  expect_refusal(whole + whole, "several arrays");
}

TEST_F(NpyTest, RefusesAbsurdSizes) {
  expect_refusal(npy("'<f8'", "(4294967296, 4294967296)", ""), "memory");
  expect_refusal(npy("'<f8'", "(2305843009213693952,)", ""), "memory");
  expect_refusal(npy("'<f8'", "(99999999999999999999999,)", ""), "too large");
  expect_refusal(npy("'<f8'", "(-1,)", ""), "negative");
  expect_refusal(std::string("\x93NUMPY\x02\x00\xff\xff\xff\xff", 12), "header of 4294967295");
  expect_refusal(std::string("\x93NUMPY\x04\x00\x00\x00", 10), "version 4.0");
  EXPECT_THROW(Array::zeros(kFloat64, {1ULL << 32, 1ULL << 32}), Error);
}

TEST_F(NpyTest, SurvivesDamagedHeaders) {
  const std::string whole = npy("'<i2'", "(2, 2)", "12345678");
  std::minstd_rand random(1);
  for (int round = 0; round < 1000; ++round) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      EXPECT_EQ(read(damaged).bytes.size(), 8U);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::invalid_argument);
    }
  }
}

TEST_F(NpyTest, ReadsFromAPipe) {
  const auto through_pipe = [](const std::string& contents) {
    int ends[2];
    EXPECT_EQ(pipe(ends), 0);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> reader(fdopen(ends[0], "r"), std::fclose);
    EXPECT_EQ(write(ends[1], contents.data(), contents.size()), std::ssize(contents));
    close(ends[1]);
    return read_npy("/dev/fd/" + std::to_string(ends[0]));
  };
  EXPECT_EQ(through_pipe(npy("'|u1'", "(3,)", "abc")).values<char>()[2], 'c');
  EXPECT_THROW(through_pipe(npy("'|u1'", "(3,)", "ab")), Error);
  EXPECT_THROW(through_pipe(npy("'|u1'", "(3,)", "abcd")), Error);
}

TEST_F(NpyTest, RoundTripsSeveralMebibytes) {
  Array array = Array::zeros({DType::Kind::signed_integer, 4}, {3, 512, 512});
  std::iota(array.values<int>().begin(), array.values<int>().end(), 0);
  write_npy(path_, array);
  const Array found = read_npy(path_);
  EXPECT_EQ(describe(found), "int32 3x512x512");
  EXPECT_TRUE(found.bytes == array.bytes);
}

TEST_F(NpyTest, ReplacingAFileKeepsItsModeAndLinksToIt) {
  write_npy(path_, Array::zeros(kFloat32, {1}));
  fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path_, folder_ / "link.npy");
  write_npy(folder_ / "link.npy", Array::zeros(kFloat32, {2}));
  EXPECT_TRUE(fs::is_symlink(folder_ / "link.npy"));
  EXPECT_EQ(read_npy(path_).size(), 2U);
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(NpyTest, CheckingAnOutputLeavesNothing) {
  check_writable(path_);
  EXPECT_THROW(check_writable(folder_ / "absent" / "array.npy"), Error);
  EXPECT_THROW(check_writable(folder_), Error);
  EXPECT_THROW(check_writable(""), Error);
  EXPECT_TRUE(fs::is_empty(folder_));
}

}  // namespace
}  // namespace ringlane::io

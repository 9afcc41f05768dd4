// A context for each test, and short ways to run PTX in it.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "gpu_simulator/gpu_simulator.hpp"

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace gpu_simulator {

using Word = std::uint64_t;
using Words = std::vector<Word>;

inline const std::string kHeader = ".version 8.0\n.target sm_90\n.address_size 64\n";

class Simulator : public testing::Test {
 protected:
  static constexpr std::size_t kWords = 256;

  Simulator() {
    OK(cuInit(0));
    OK(cuCtxCreate(&context_, nullptr, 0, 0));
    OK(cuMemHostAlloc(reinterpret_cast<void**>(&words), kWords * sizeof(Word), 0));
    std::fill_n(words, kWords, 0);
  }
  ~Simulator() override { OK(cuCtxDestroy(context_)); }

  /// A kernel `k(words, value)`. In `body`, %t is the thread's index and %own its word's address.
  static std::string text(const std::string& body, const std::string& declarations = "") {
    return kHeader + declarations + R"(
      .visible .entry k(.param .u64 a, .param .u64 b) {
        .reg .b64 %words, %value, %own, %d<4>; .reg .b32 %t, %r<4>; .reg .pred %p<4>;
        ld.param.u64 %words, [a]; ld.param.u64 %value, [b];
        mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 8, %words;
      )" + body +
           "\n}";
  }

  static CUfunction load(const void* image) {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    OK(cuModuleLoadData(&module, image));
    OK(cuModuleGetFunction(&function, module, "k"));
    return function;
  }
  static CUfunction kernel(const std::string& body) { return load(text(body).c_str()); }

  CUresult launch(CUfunction function, CUstream stream = nullptr, Word value = 0,
                  unsigned threads = 1, unsigned blocks = 1,
                  std::vector<CUlaunchAttribute> attributes = {}) {
    std::array<void*, 2> arguments{&words, &value};
    const CUlaunchConfig config{
        blocks, 1, 1,      threads,           1,
        1,      0, stream, attributes.data(), static_cast<unsigned>(attributes.size())};
    return cuLaunchKernelEx(&config, function, arguments.data(), nullptr);
  }

  CUresult run(const std::string& body, unsigned threads = 1) {
    OK(launch(kernel(body), nullptr, 0, threads));
    return cuCtxSynchronize();
  }

  [[nodiscard]] Words first(std::size_t count) const { return {words, words + count}; }

  Word* words = nullptr;
  CUcontext context_ = nullptr;
};

}  // namespace gpu_simulator

// What the tests on the simulated GPU share. They call the driver as any program does, and
// test_command.py runs them under `ringlane exec`.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#include "gpu_simulator/gpu_simulator.hpp"

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace program {

using Word = std::uint64_t;

/// The kernel `sum` writes 1 plus the sum of its inputs to both outputs.
struct Sum {
  static constexpr std::size_t kInputs = 7;

  CUdeviceptr output = 0;
  CUdeviceptr mirror = 0;
  std::array<CUdeviceptr, kInputs> inputs{};
};

inline constexpr const char* kPtx = R"(
.version 8.0
.target sm_90
.address_size 64
.visible .entry sum(.param .align 8 .b8 p[72]) {
  .reg .b64 %at, %word, %sum;
  mov.u64 %sum, 1;
  ld.param.u64 %at, [p+16]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p+24]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p+32]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p+40]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p+48]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p+56]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p+64]; ld.global.u64 %word, [%at]; add.u64 %sum, %sum, %word;
  ld.param.u64 %at, [p]; st.global.u64 [%at], %sum;
  ld.param.u64 %at, [p+8]; st.global.u64 [%at], %sum;
  ret;
}
)";

/// Each test has a context, with the kernel and a counter in it.
class Program : public testing::Test {
 public:
  Program() {
    OK(cuInit(0));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    load();
    zero_ = zeros(2);
    counter = zero_ + sizeof(Word);
  }
  ~Program() override { cuCtxDestroy(context); }

  void load() {
    OK(cuModuleLoadData(&module, kPtx));
    OK(cuModuleGetFunction(&function_, module, "sum"));
  }

  static CUdeviceptr zeros(std::size_t words) {
    CUdeviceptr memory = 0;
    OK(cuMemAlloc(&memory, words * sizeof(Word)));
    OK(cuMemsetD8(memory, 0, words * sizeof(Word)));
    OK(cuCtxSynchronize());
    return memory;
  }

  static Word read(CUdeviceptr address) {
    Word word = 0;
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
  }

  CUresult launch(Sum sum, CUstream stream, unsigned threads = 1,
                  decltype(&cuLaunchKernel) call = cuLaunchKernel) const {
    void* argument = &sum;
    return call(function_, 1, 1, 1, threads, 1, 1, 0, stream, &argument, nullptr);
  }

  [[nodiscard]] Sum increment() const {
    Sum sum{counter, counter};
    sum.inputs.fill(zero_);
    sum.inputs[0] = counter;
    return sum;
  }

  /// Adds to the counter with so many launches, and does not wait.
  void count(int launches, CUstream stream = nullptr) {
    for (int done = 0; done < launches; ++done, ++counted) {
      OK(launch(increment(), stream));
    }
  }

  /// Launches and waits until the kernel has run resident. It gives up at the test's time limit.
  void count_until_resident() {
    for (bool is_resident = false; !is_resident && !HasFailure();) {
      const gpu_simulator::Counts before = gpu_simulator::counts();
      constexpr int kRounds = 20;
      for (int round = 0; round < kRounds; ++round) {
        count(1);
        EXPECT_EQ(read(counter), counted);
      }
      const gpu_simulator::Counts after = gpu_simulator::counts();
      is_resident = after.launches + after.graph_launches <
                    before.launches + before.graph_launches + kRounds / 2;
    }
  }

  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUdeviceptr counter = 0;
  Word counted = 0;

 private:
  CUfunction function_ = nullptr;
  CUdeviceptr zero_ = 0;
};

}  // namespace program

// Single calls, made while launches are pending or a run is open.
#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "program.hpp"

namespace program {
namespace {

constexpr int kBurst = 300;

std::string file_of(const void* address) {
  Dl_info where{};
  return dladdr(address, &where) != 0 ? where.dli_fname : "";
}

TEST_F(Program, UnknownCallFlushes) {
  count_until_resident();
  for (int launches = 1; launches < kBurst; launches += 13) {
    count(launches);
    counted = launches;
    OK(cuStreamWriteValue64(nullptr, counter, counted, 0));
    count(launches % 3);
    EXPECT_EQ(read(counter), counted);
  }
}

TEST_F(Program, EveryWayToFindACallKeepsOrder) {
  std::array<void*, 3> found{dlsym(RTLD_DEFAULT, "cuLaunchKernel"),
                             dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel")};
  OK(cuGetProcAddress("cuLaunchKernel", &found[2], CUDA_VERSION, 0, nullptr));
  count_until_resident();
  for (int round = 0; round < kBurst; ++round, ++counted) {
    count(round % 5);
    OK(launch(increment(), nullptr, 1,
              reinterpret_cast<decltype(&cuLaunchKernel)>(found[round % found.size()])));
  }
  EXPECT_EQ(read(counter), counted);
}

// The interposer comes next after the program. Had its dlsym taken the program's place as the
// caller, the search would start behind it.
TEST(Symbols, NextIsRelativeToTheCaller) {
  EXPECT_NE(file_of(dlsym(RTLD_NEXT, "cuInit")).find("interposer"), std::string::npos);
  EXPECT_NE(dlsym(RTLD_NEXT, "strlen"), nullptr);
  EXPECT_EQ(dlsym(RTLD_NEXT, "cuNothing"), nullptr);
  EXPECT_NE(dlerror(), nullptr);
}

TEST_F(Program, BadLaunchFailsAtOnce) {
  count(kBurst);
  EXPECT_EQ(launch(increment(), nullptr, 1025), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(increment(), nullptr, 0), CUDA_ERROR_INVALID_VALUE);
  count(kBurst);
  EXPECT_EQ(read(counter), counted);
}

TEST_F(Program, UnloadedModuleEndsItsLaunches) {
  for (int round = 0; round < 10; ++round) {
    count(kBurst);
    OK(cuModuleUnload(module));
    load();
  }
  EXPECT_EQ(read(counter), counted);
}

TEST_F(Program, WorksWithNoMemoryLeft) {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, 0));
  const std::vector<Word> words(4096);
  const CUdeviceptr memory = zeros(words.size());
  gpu_simulator::limit_allocations(0);
  for (int round = 0; round < kBurst; ++round) {
    count(1, stream);
    OK(cuMemcpyHtoDAsync(memory, words.data(), (round + 1) * 13 * sizeof(Word), stream));
  }
  EXPECT_EQ(read(counter), counted);
}

TEST_F(Program, FaultStays) {
  count_until_resident();
  OK(launch({}, nullptr));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(launch(increment(), nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
}

// test_command.py checks what comes of these.

TEST_F(Program, Counts) {
  count(1000);
  EXPECT_EQ(read(counter), 1000);
}

TEST_F(Program, AllocatesManagedMemory) {
  CUdeviceptr address = 0;
  OK(cuMemAllocManaged(&address, sizeof(Word), CU_MEM_ATTACH_GLOBAL));
}

TEST_F(Program, ExitsAfterADeferredFault) {
  count_until_resident();
  OK(launch({}, nullptr));
  std::exit(cuStreamSynchronize(nullptr) == CUDA_SUCCESS ? 0 : 3);
}

}  // namespace
}  // namespace program

// Single calls, made while launches are pending or a run is open.
#include <dlfcn.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>
#include <string>
#include <thread>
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
    OK(cuMemsetD2D32(counter, sizeof(Word), counted, 1, 1));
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

template <class Function>
Function* from_plugin(const char* name, int flags = 0) {
  void* const plugin = dlopen("libringlane-exec-plugin.so", RTLD_NOW | flags);
  EXPECT_NE(plugin, nullptr) << dlerror();
  return reinterpret_cast<Function*>(dlsym(plugin, name));
}

using Set = CUresult(CUdeviceptr, unsigned);

void expect_order_with(Program& program, Set* set) {
  for (int launches = 1; launches < kBurst; launches += 13) {
    program.count(launches);
    program.counted = launches;
    OK(set(program.counter, launches));
    program.count(launches % 3);
    EXPECT_EQ(Program::read(program.counter), program.counted);
  }
}

TEST_F(Program, DeeplyBoundLibraryKeepsOrder) {
  count_until_resident();
  expect_order_with(*this, from_plugin<Set>("set_directly", RTLD_DEEPBIND));
}

TEST(Symbols, DeeplyBoundLibraryMayComeFirst) {
  EXPECT_NE(from_plugin<Set>("set_directly", RTLD_DEEPBIND), nullptr);
  OK(cuInit(0));
  CUcontext context = nullptr;
  OK(cuCtxCreate(&context, nullptr, 0, 0));
  EXPECT_EQ(Program::read(Program::zeros(1)), 0U);
}

TEST_F(Program, LookUpOfTheNextKeepsOrder) {
  count_until_resident();
  expect_order_with(*this, from_plugin<Set>("set_through_next"));
}

TEST_F(Program, ProfilerSeesEveryLaunch) {
  count_until_resident();
  EXPECT_EQ(from_plugin<int(int)>("cuptiActivityEnable")(3), 4);
  const auto before = gpu_simulator::counts().launches;
  count(kBurst);
  EXPECT_EQ(read(counter), counted);
  EXPECT_EQ(gpu_simulator::counts().launches, before + kBurst);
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

// Handles are reused, so the kernel must not be taken for one of a context that has gone.
// At random times, so that it meets batches, links, runs and garbage at any stage.
TEST(Contexts, EndWhileTheirWorkIsPending) {
  std::mt19937 engine(testing::UnitTest::GetInstance()->random_seed());
  struct Fresh final : Program {
    void TestBody() override {}
  };
  for (int round = 0; round < 12; ++round) {
    Fresh program;
    CUstream stream = nullptr;
    OK(cuStreamCreate(&stream, 0));
    for (unsigned waits = engine() % 800; waits > 0; --waits) {
      program.count(1, stream);
      OK(cuStreamSynchronize(stream));
    }
    program.count(static_cast<int>(engine() % 1500), stream);
    EXPECT_EQ(Program::read(program.counter), program.counted);
    program.count(static_cast<int>(engine() % 1500));
  }
}

TEST_F(Program, DestroyedContextLeavesNoCode) {
  std::string doubling = kPtx;
  doubling.replace(doubling.find("%sum, 1;"), std::strlen("%sum, 1;"), "%sum, 2;");
  // An option keeps a module's own PTX from being noted.
  CUjit_option option = CU_JIT_OPTIMIZATION_LEVEL;
  void* level = std::bit_cast<void*>(std::uintptr_t{4});
  const auto start_again = [&](const char* ptx, unsigned options) {
    OK(cuCtxDestroy(context));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuModuleLoadDataEx(&module, ptx, options, &option, &level));
  };
  std::set<CUmodule> gone;
  for (int round = 0; round < 100 && !gone.contains(module); ++round) {
    start_again(doubling.c_str(), 0);
    gone.insert(module);
    start_again(kPtx, 1);
  }
  if (!gone.contains(module)) {
    GTEST_SKIP() << "the driver has reused no handle";
  }
  CUfunction function = nullptr;
  OK(cuModuleGetFunction(&function, module, "sum"));
  const CUdeviceptr words = zeros(2);
  Sum sum{words, words};
  sum.inputs.fill(words + sizeof(Word));
  void* argument = &sum;
  for (int round = 0; round < 20'000 && !HasFailure(); ++round) {
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, &argument, nullptr));
    EXPECT_EQ(read(words), 1);
  }
}

TEST_F(Program, FullStreamHoldsUpNoOtherThread) {
  std::array<CUstream, 2> streams{};
  for (CUstream& stream : streams) {
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  }
  count(1, streams[0]);
  const CUdeviceptr gate = zeros(1);
  OK(cuStreamWaitValue64(streams[0], gate, 1, 0));
  std::atomic<int> launched{0};
  const std::jthread opener([&] {
    OK(cuCtxSetCurrent(context));
    for (int seen = -1; seen != launched.load();) {
      seen = launched.load();
      std::this_thread::sleep_for(std::chrono::milliseconds{200});
    }
    CUstream another = nullptr;
    OK(cuStreamCreate(&another, CU_STREAM_NON_BLOCKING));
    OK(cuStreamWriteValue64(streams[1], gate, 1, 0));
  });
  for (; launched < 100'000; ++launched) {
    count(1, streams[0]);
  }
  OK(cuCtxSynchronize());
  EXPECT_EQ(read(counter), counted);
}

TEST_F(Program, StreamsAreIdleAfterAWait) {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, 0));
  count_until_resident();
  for (int round = 0; round < kBurst; ++round) {
    CUstream busy = round % 2 == 0 ? nullptr : stream;
    for (int wait = 0; wait < 20; ++wait) {
      count(1, busy);
      OK(cuCtxSynchronize());
    }
    OK(cuStreamQuery(busy == nullptr ? stream : nullptr));
  }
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

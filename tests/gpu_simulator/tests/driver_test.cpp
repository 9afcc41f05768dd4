#include <dlfcn.h>

#include <future>

#include "embedded/sum_fatbin.hpp"
#include "fixture.hpp"

namespace gpu_simulator {
namespace {

using namespace std::chrono_literals;

class Driver : public Simulator {
 protected:
  static CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    OK(cuStreamCreate(&stream, flags));
    return stream;
  }

  /// Runs `call` on another thread, and expects it to return only after the gate has opened.
  template <class Call>
  void expect_to_wait(Call call) {
    auto result = std::async(std::launch::async, [&] {
      OK(cuCtxSetCurrent(context_));
      return call();
    });
    EXPECT_EQ(result.wait_for(20ms), std::future_status::timeout);
    open_gate();
    OK(result.get());
  }

  void open_gate() { std::atomic_ref(words[1]).store(1); }

  /// Appends the value as a decimal digit to word 0.
  CUfunction append =
      kernel("ld.u64 %d0, [%words]; mad.lo.u64 %d0, %d0, 10, %value; st.u64 [%words], %d0;");
  /// Counts its blocks in word 2, and runs until word 1 is set.
  CUfunction gate = kernel(R"(setp.eq.u32 %p0, %t, 0; @%p0 red.add.u64 [%words+16], 1;
      L: ld.acquire.sys.u64 %d0, [%words+8]; setp.eq.u64 %p0, %d0, 0; @%p0 bra L;)");
};

TEST_F(Driver, OnlyBlockingStreamsAreOrderedWithTheLegacyOne) {
  OK(launch(gate, make_stream(CU_STREAM_DEFAULT)));
  OK(launch(append, nullptr, 2));
  OK(launch(append, CU_STREAM_PER_THREAD, 3));
  CUstream apart = make_stream();
  OK(launch(append, apart, 1));
  OK(cuStreamSynchronize(apart));
  EXPECT_EQ(cuStreamQuery(CU_STREAM_PER_THREAD), CUDA_ERROR_NOT_READY);
  expect_to_wait([] { return cuCtxSynchronize(); });
  EXPECT_EQ(words[0], 123);
}

TEST_F(Driver, EventsOrderStreamsAndTheLogShowsIt) {
  CUstream early = make_stream();
  CUstream late = make_stream();
  CUevent event = nullptr;
  OK(cuEventCreate(&event, 0));
  start_log();
  OK(cuStreamWaitValue64(early, std::bit_cast<CUdeviceptr>(&words[1]), 1,
                         CU_STREAM_WAIT_VALUE_GEQ));
  OK(cuEventRecord(event, early));
  OK(cuStreamWaitEvent(late, event, 0));
  OK(cuLaunchHostFunc(late, [](void* word) { *static_cast<Word*>(word) = 7; }, words));
  OK(launch(append, late, 1));
  float milliseconds = -1;
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, event), CUDA_ERROR_NOT_READY);
  expect_to_wait([&] { return cuEventSynchronize(event); });
  OK(cuStreamSynchronize(late));
  EXPECT_EQ(words[0], 71);
  std::string order;
  for (const LogEntry& entry : take_log()) {
    order += entry.is_end ? ";" : entry.name;
  }
  EXPECT_EQ(order, "wait value;host function;k;");
}

TEST_F(Driver, BlocksThatDoNotFitWait) {
  int multiprocessors = 0;
  OK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  const Word room = 2 * multiprocessors;
  const CUlaunchAttribute together{CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {}, {.cooperative = 1}};
  EXPECT_EQ(launch(gate, nullptr, 0, 1024, room + 1, {together}),
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  OK(launch(gate, nullptr, 0, 1024, room + 1));
  while (std::atomic_ref(words[2]).load() < room) {
    std::this_thread::yield();
  }
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(std::atomic_ref(words[2]).load(), room);
  expect_to_wait([] { return cuCtxSynchronize(); });
  EXPECT_EQ(words[2], room + 1);
}

TEST_F(Driver, AFreeWaitsForKernelsAndKeepsLaunchesOut) {
  CUdeviceptr memory = 0;
  OK(cuMemAlloc(&memory, 8));
  CUstream stream = make_stream();
  OK(launch(gate, make_stream()));
  const int hazards = counts().hazards;
  const std::jthread freeing([&] {
    OK(cuCtxSetCurrent(context_));
    OK(cuMemFree(memory));
  });
  while (counts().hazards == hazards) {
    std::this_thread::yield();
  }
  expect_to_wait([&] { return launch(append, stream); });
}

TEST_F(Driver, AFullStreamBlocks) {
  OK(launch(gate));
  for (int entry = 1; entry < 1024; ++entry) {
    OK(launch(append));
  }
  EXPECT_EQ(counts().running, 1024);
  expect_to_wait([&] { return launch(append); });
}

TEST_F(Driver, CopiesAndFillsKeepToTheirAllocation) {
  CUdeviceptr memory = 0;
  Words copy{1, 2, 3};
  OK(cuMemAlloc(&memory, 24));
  OK(cuMemsetD16(memory + 8, 0x102, 4));
  OK(cuMemcpyHtoDAsync(memory + 16, copy.data(), 8, nullptr));
  copy[0] = 0;
  OK(cuMemcpyDtoH(copy.data(), memory, 24));
  EXPECT_EQ(copy, (Words{0xa5a5a5a5a5a5a5a5, 0x0102010201020102, 1}));
  EXPECT_EQ(cuMemcpyDtoH(copy.data(), memory + 8, 24), CUDA_ERROR_INVALID_VALUE);
  limit_allocations(counts().allocations);
  EXPECT_EQ(cuMemAlloc(&memory, 8), CUDA_ERROR_OUT_OF_MEMORY);
  limit_allocations(INT32_MAX);
}

TEST_F(Driver, RewritingAGraphAffectsOnlyLaterLaunches) {
  Word value = 1;
  std::array<void*, 2> arguments{&words, &value};
  const auto call = [&](CUfunction function) {
    return CUDA_KERNEL_NODE_PARAMS{function, 1, 1, 1, 1, 1, 1, 0, arguments.data(), {}, {}, {}};
  };
  // The gate ends only if the independent node runs beside it.
  const std::array calls{call(append), call(gate), call(kernel("st.u64 [%words+8], 1;"))};
  std::array<CUgraphNode, 3> nodes{};
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  OK(cuGraphCreate(&graph, 0));
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    OK(cuGraphAddKernelNode(&nodes[at], graph, nullptr, 0, &calls[at]));
  }
  const CUgraphEdgeData edge{
      CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, {}};
  OK(cuGraphAddDependencies(graph, &nodes[1], &nodes[0], &edge, 1));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuStreamWaitValue64(nullptr, std::bit_cast<CUdeviceptr>(&words[3]), 1,
                         CU_STREAM_WAIT_VALUE_EQ));
  OK(cuGraphLaunch(executable, nullptr));
  value = 2;
  OK(cuGraphExecKernelNodeSetParams(executable, nodes[1], &calls[0]));
  OK(cuGraphLaunch(executable, make_stream()));
  OK(cuGraphDestroy(graph));
  std::atomic_ref(words[3]).store(1);
  OK(cuCtxSynchronize());
  OK(cuGraphExecDestroy(executable));
  EXPECT_EQ(words[0], 121);
}

TEST_F(Driver, ACaptureRecordsLaunchesAndIsSpoiltByAWait) {
  CUstream stream = make_stream();
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(launch(append, stream, 1));
  OK(launch(append, stream, 2));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphLaunch(executable, stream));
  OK(cuStreamSynchronize(stream));
  EXPECT_EQ(words[0], 12);
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Driver, LaunchesALibrarysKernelFromAFatbinWithOneBuffer) {
  CUlibrary library = nullptr;
  CUkernel handle = nullptr;
  EXPECT_EQ(cuLibraryLoadData(&library, "\177ELF", {}, {}, 0, {}, {}, 0),
            CUDA_ERROR_NO_BINARY_FOR_GPU);
  OK(cuLibraryLoadData(&library, ringlane::embedded::sum_fatbin().data(), {}, {}, 0, {}, {}, 0));
  OK(cuLibraryGetKernel(&handle, library, "sum"));
  std::size_t size_bytes = sizeof words;
  std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &words, CU_LAUNCH_PARAM_BUFFER_SIZE,
                             &size_bytes, CU_LAUNCH_PARAM_END};
  const CUlaunchAttribute together{CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {}, {.cooperative = 1}};
  const CUlaunchConfig config{
      4, 1, 1, 25, 1, 1, 0, nullptr, const_cast<CUlaunchAttribute*>(&together), 1};
  OK(cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(handle), nullptr, extra.data()));
  OK(cuCtxSynchronize());
  EXPECT_EQ(first(4), Words(4, 4950));
  OK(cuLibraryUnload(library));
}

TEST_F(Driver, FindsEachVersionOfACall) {
  const auto find = [](const char* name, int version, cuuint64_t flags = 0) {
    void* address = nullptr;
    OK(cuGetProcAddress(name, &address, version, flags, nullptr));
    return address;
  };
  EXPECT_EQ(find("cuMemAlloc", 12000), dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
  EXPECT_EQ(find("cuCtxSynchronize", 12080), dlsym(RTLD_DEFAULT, "cuCtxSynchronize"));
  EXPECT_EQ(find("cuCtxSynchronize", 13000), dlsym(RTLD_DEFAULT, "cuCtxSynchronize_v2"));
  EXPECT_EQ(find("cuNoSuchCall", 13000), nullptr);
  void* per_thread = find("cuStreamGetId", 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  EXPECT_EQ(per_thread, dlsym(RTLD_DEFAULT, "cuStreamGetId_ptsz"));
  std::array<unsigned long long, 2> ids{0, 1};
  OK(reinterpret_cast<decltype(&cuStreamGetId)>(per_thread)(nullptr, &ids[0]));
  OK(cuStreamGetId(CU_STREAM_PER_THREAD, &ids[1]));
  EXPECT_EQ(ids[0], ids[1]);
}

TEST_F(Driver, ACallNeedsAContext) {
  EXPECT_EQ(std::async(std::launch::async, [&] { return launch(append); }).get(),
            CUDA_ERROR_INVALID_CONTEXT);
}

}  // namespace
}  // namespace gpu_simulator

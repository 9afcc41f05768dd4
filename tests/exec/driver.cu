// Cases that call the driver themselves. Only the program that links to it has them.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdint>
#include <vector>

#include "features.cuh"

#define CHECK_DRIVER(call) EXPECT((call) == CUDA_SUCCESS)

namespace {

/// The kernel `step`, for a module that the runtime knows nothing of.
constexpr const char* kStepPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry own_step(.param .u64 in, .param .u64 out, .param .u32 n, .param .u32 k) {
  .reg .b32 %block, %size, %thread, %i, %n, %k, %from, %value;
  .reg .b64 %in, %out;
  ld.param.u64 %in, [in];
  ld.param.u64 %out, [out];
  ld.param.u32 %n, [n];
  ld.param.u32 %k, [k];
  cvta.to.global.u64 %in, %in;
  cvta.to.global.u64 %out, %out;
  mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %i, %block, %size, %thread;
  add.u32 %from, %i, 129;
  rem.u32 %from, %from, %n;
  mad.wide.u32 %in, %from, 4, %in;
  mad.wide.u32 %out, %i, 4, %out;
  ld.global.u32 %value, [%in];
  mad.lo.u32 %value, %value, 1664525, %k;
  st.global.u32 [%out], %value;
  ret;
}
)";
static_assert(kShift == 129 && kFactor == 1664525);

using LaunchKernel = decltype(&cuLaunchKernel);

/// Passes the arguments as pointers and as one buffer, in turn.
void launch_steps(Chain& chain, CUfunction function, CUstream stream, unsigned count,
                  LaunchKernel launch = cuLaunchKernel) {
  for (unsigned done = 0; done < count; ++done) {
    Chain::Arguments arguments = chain.next();
    std::array pointers = arguments.pointers();
    std::size_t size_bytes = sizeof arguments;
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &size_bytes, CU_LAUNCH_PARAM_END};
    const bool packed = done % 2 == 1;
    CHECK_DRIVER(launch(function, chain.blocks(), 1, 1, kThreads, 1, 1, 0, stream,
                        packed ? nullptr : pointers.data(), packed ? extra : nullptr));
  }
}

CUfunction runtime_step() {
  CUfunction function = nullptr;
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(step)));
  return function;
}

void linked_driver() {
  const Stream stream;
  const Words word(Words::device);
  const auto address = reinterpret_cast<CUdeviceptr>(static_cast<unsigned*>(word));
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < 200; ++round) {
    launch_steps(chain, runtime_step(), stream, 1 + round % 7);
    if (round % 3 == 0) {
      CHECK_DRIVER(cuMemsetD32Async(address, round, 1, stream));
    } else if (round % 3 == 1) {
      CHECK_DRIVER(cuMemcpyHtoDAsync(address, &round, sizeof round, stream));
    } else {
      CHECK_DRIVER(cuStreamWriteValue32(stream, address, round, 0));
    }
    chain.run_with(stream, word, round);
  }
  Chain::Arguments unused{};
  const CUresult result = cuLaunchKernel(runtime_step(), 8, 1, 1, 1025, 1, 1, 0, stream,
                                         unused.pointers().data(), nullptr);
  EXPECT(result != CUDA_SUCCESS);
  observe("1,025 threads", std::to_string(result));
  CHECK_DRIVER(cuStreamSynchronize(stream));
  chain.verify(Stream());
}
const Case kLinkedDriver("linked-driver", linked_driver);

/// Each way to find a driver's function gives one that keeps order with the others.
void loaded_driver() {
  std::vector<void*> found{dlsym(RTLD_DEFAULT, "cuLaunchKernel")};
  for (const char* name : {"libcuda.so.1", "libcuda.so"}) {
    void* const library = dlopen(name, RTLD_NOW);
    observe(name, library != nullptr ? "opens" : "is absent");
    if (library == nullptr) {
      continue;
    }
    found.push_back(dlsym(library, "cuLaunchKernel"));
    // The lookup is asked for itself first, as the runtime does.
    void* look_up = dlsym(library, "cuGetProcAddress_v2");
    for (const char* wanted : {"cuGetProcAddress", "cuLaunchKernel"}) {
      EXPECT(look_up != nullptr);
      CHECK_DRIVER(reinterpret_cast<decltype(&cuGetProcAddress)>(look_up)(
          wanted, &look_up, 12'000, CU_GET_PROC_ADDRESS_DEFAULT, nullptr));
    }
    found.push_back(look_up);
  }

  const Stream stream;
  Chain chain;
  const CUfunction function = runtime_step();
  chain.exercise(stream);
  for (unsigned round = 0; round < 300; ++round) {
    void* const launch = found[round % found.size()];
    EXPECT(launch != nullptr);
    launch_steps(chain, function, stream, 1 + round % 4, reinterpret_cast<LaunchKernel>(launch));
    chain.run(stream, round % 3);
  }
  chain.verify(stream);
}
const Case kLoadedDriver("loaded-driver", loaded_driver);

/// Kernels by CUfunction and by CUkernel, whose handles may be used again after they are unloaded.
void modules() {
  const Stream stream;
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < 3; ++round) {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    CHECK_DRIVER(cuModuleLoadData(&module, kStepPtx));
    CHECK_DRIVER(cuModuleGetFunction(&function, module, "own_step"));
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    CHECK_DRIVER(cuLibraryLoadData(&library, kStepPtx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    CHECK_DRIVER(cuLibraryGetKernel(&kernel, library, "own_step"));
    for (unsigned turn = 0; turn < 100; ++turn) {
      launch_steps(chain, function, stream, turn % 9);
      launch_steps(chain, reinterpret_cast<CUfunction>(kernel), stream, turn % 7);
      if (turn % 2 == 1) {
        CHECK_DRIVER(cuStreamSynchronize(stream));
      }
    }
    launch_steps(chain, function, stream, 300);  // These are still pending.
    CHECK_DRIVER(cuModuleUnload(module));
    CHECK_DRIVER(cuLibraryUnload(library));
    chain.run(stream, 100);
  }
  chain.verify(stream);
}
const Case kModules("modules", modules);

/// The runtime works in whichever context is current, and each has its own default stream.
void contexts() {
  Chain primary;
  primary.exercise(nullptr);
  CUdevice device = 0;
  CHECK_DRIVER(cuCtxGetDevice(&device));
  CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
  CHECK_DRIVER(cuCtxCreate(&context, nullptr, 0, device));
#else
  CHECK_DRIVER(cuCtxCreate(&context, 0, device));
#endif
  Chain& other = *new Chain;  // The context takes its memory along.
  other.exercise(nullptr);
  for (unsigned turn = 0; turn < 30; ++turn) {
    CHECK_DRIVER(cuCtxPopCurrent(&context));
    primary.run(nullptr, turn);
    CHECK_DRIVER(cuCtxPushCurrent(context));
    other.run(nullptr, 30 - turn);
  }
  on_threads(1, [&](int) {
    CHECK_DRIVER(cuCtxSetCurrent(context));
    other.run(nullptr, 100);
  });
  other.verify(nullptr);
  other.run(nullptr, 100);
  CHECK_DRIVER(cuCtxDestroy(context));  // Also pops it.
  primary.exercise(nullptr);
  primary.verify(nullptr);
}
const Case kContexts("contexts", contexts);

}  // namespace

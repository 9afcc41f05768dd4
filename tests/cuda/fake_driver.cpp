#include "fake_driver.hpp"

#include <cuda.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cuda/device/executor_abi.hpp"

namespace {

using namespace std::chrono_literals;

struct Range {
  std::size_t size_bytes;
  CUmemorytype type;
  int pinning;
};

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  fake_driver::Counts counts;
  std::map<CUdeviceptr, Range> ranges;
  int pinnings_made = 0;
  int allocation_limit = INT_MAX;
  bool lease_launched = false;
  bool capturing = false;
  std::atomic<int> ptx_version = 75;
  std::atomic<bool> links_held = false;

  /// The first range that overlaps this one, or null.
  const std::pair<const CUdeviceptr, Range>* find(CUdeviceptr address, std::size_t size_bytes = 1) {
    for (const auto& each : ranges) {
      if (each.first < address + size_bytes && address < each.first + each.second.size_bytes) {
        return &each;
      }
    }
    return nullptr;
  }
};

State& state = *new State;
thread_local int contexts = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::unique_lock<std::mutex> enter() {
  if (contexts == 0) {
    std::abort();
  }
  return std::unique_lock(state.mutex);
}

std::unique_lock<std::mutex> enter_uncapturable_call() {
  auto lock = enter();
  const bool spoils = state.capturing && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  state.counts.spoilt_captures += spoils ? 1 : 0;
  return lock;
}

std::unique_lock<std::mutex> enter_waiting_call() {
  auto lock = enter_uncapturable_call();
  state.lease_launched = false;
  state.counts.hazards += state.counts.running > 0 ? 1 : 0;
  return lock;
}

template <class Address>
CUresult allocate(Address* address, std::size_t size_bytes, CUmemorytype type) {
  const auto lock = enter_uncapturable_call();
  if (state.counts.allocations >= state.allocation_limit) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  void* memory = std::aligned_alloc(page_bytes, (size_bytes / page_bytes + 1) * page_bytes);
  state.ranges[std::bit_cast<CUdeviceptr>(memory)] = {size_bytes, type, 0};
  ++state.counts.allocations;
  *address = std::bit_cast<Address>(memory);
  return CUDA_SUCCESS;
}

CUresult release(void* memory) {
  const auto lock = enter_waiting_call();
  state.ranges.erase(std::bit_cast<CUdeviceptr>(memory));
  --state.counts.allocations;
  std::free(memory);
  return CUDA_SUCCESS;
}

void run_lease(const ringlane::cuda::LeaseArguments& lease) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(lease.length_ns);
  {
    const std::lock_guard lock(state.mutex);
    ++state.counts.leases;
  }
  if (std::atomic_ref(*lease.ended).load() != lease.number) {
    std::abort();  // Leases must run in the order of their numbers.
  }
  const std::atomic_ref recall(*const_cast<std::uint64_t*>(lease.recall));
  while (recall.load() <= lease.number &&
         (lease.length_ns == 0 || std::chrono::steady_clock::now() < end)) {
    std::this_thread::sleep_for(20us);
  }
}

void count_ended(std::uint64_t* word = nullptr) {
  const std::lock_guard lock(state.mutex);
  --state.counts.running;
  if (word != nullptr) {
    ++std::atomic_ref(*word);
  }
}

}  // namespace

struct CUctx_st {};
struct CUfunc_st {
  std::string symbol;
};
struct CUmod_st {
  std::deque<CUfunc_st> functions;
  std::array<std::byte, 256> variable;  // Stands for every one.
};
struct CUstream_st {
  std::deque<std::function<void()>> work;
  std::thread thread;

  // Needs the lock. A thread runs only while there is work.
  CUresult add(std::function<void()> step) {
    work.push_back(std::move(step));
    if (work.size() == 1) {
      if (thread.joinable()) {
        thread.join();
      }
      thread = std::thread([this] { drain(); });
    }
    return CUDA_SUCCESS;
  }

  void drain() {
    std::unique_lock lock(state.mutex);
    while (!work.empty()) {
      const std::function<void()> step = work.front();
      lock.unlock();
      step();
      lock.lock();
      work.pop_front();
    }
    state.changed.notify_all();
  }
};

fake_driver::Counts fake_driver::counts() {
  const std::lock_guard lock(state.mutex);
  return state.counts;
}

int fake_driver::pinning_of(const void* address) {
  const std::lock_guard lock(state.mutex);
  const auto* range = state.find(std::bit_cast<CUdeviceptr>(address));
  return range == nullptr ? 0 : range->second.pinning;
}

void fake_driver::limit_allocations(int count) {
  const std::lock_guard lock(state.mutex);
  state.allocation_limit = count;
}

CUfunc_st* fake_driver::load_lazily() {
  static CUfunc_st function;
  const auto lock = enter_waiting_call();
  return &function;
}

void fake_driver::set_ptx_version(int architecture) { state.ptx_version = architecture; }

void fake_driver::capture(bool capturing) {
  const std::lock_guard lock(state.mutex);
  state.capturing = capturing;
}

void fake_driver::hold_links(bool held) {
  state.links_held = held;
  state.links_held.notify_all();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace {

CUctx_st the_context;
char the_cubin = 0;

template <class T>
CUresult give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "CUDA_ERROR"); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "from the stand-in"); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return give(mode, std::exchange(capture_mode, *mode));
}

CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return give(name, 'F'); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, size_t{1} << 32U); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  std::map<int, int> values{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 7},
                            {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 5},
                            {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 40},
                            {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 64 << 10}};
  return give(value, values[which]);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, &the_context);
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, contexts > 0 ? &the_context : nullptr);
}
CUresult cuCtxSetCurrent(CUcontext) { return give(&contexts, 1); }
CUresult cuCtxPushCurrent(CUcontext) { return give(&contexts, contexts + 1); }
CUresult cuCtxPopCurrent(CUcontext*) { return give(&contexts, contexts - 1); }
CUresult cuCtxGetLimit(size_t* value, CUlimit) { return give(value, 1024); }
CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return give(greatest, -5);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size_bytes) {
  return allocate(address, size_bytes, CU_MEMORYTYPE_DEVICE);
}
CUresult cuMemHostAlloc(void** address, size_t size_bytes, unsigned) {
  return allocate(address, size_bytes, CU_MEMORYTYPE_HOST);
}
CUresult cuMemFree(CUdeviceptr address) { return release(std::bit_cast<void*>(address)); }
CUresult cuMemFreeHost(void* address) { return release(address); }

CUresult cuMemHostRegister(void* pointer, size_t size_bytes, unsigned) {
  const auto lock = enter();
  const auto address = std::bit_cast<CUdeviceptr>(pointer);
  if (state.find(address, size_bytes) != nullptr) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  state.ranges[address] = {size_bytes, CU_MEMORYTYPE_HOST, ++state.pinnings_made};
  ++state.counts.pinnings;
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* pointer) {
  const auto lock = enter_waiting_call();
  if (state.ranges.erase(std::bit_cast<CUdeviceptr>(pointer)) == 0) {
    std::abort();
  }
  --state.counts.pinnings;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values,
                                CUdeviceptr address) {
  const auto lock = enter();
  const auto* range = state.find(address);
  for (unsigned index = 0; range != nullptr && index < count; ++index) {
    if (which[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      give(static_cast<unsigned*>(values[index]), range->second.type);
    } else if (which[index] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      give(static_cast<CUdeviceptr*>(values[index]), address);
    } else if (which[index] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
      give(static_cast<CUdeviceptr*>(values[index]), range->first);
    } else if (which[index] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
      give(static_cast<size_t*>(values[index]), range->second.size_bytes);
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size_bytes, CUstream stream) {
  const auto lock = enter();
  for (const CUdeviceptr address : {to, from}) {
    const auto* range = state.find(address);
    if (range == nullptr || address + size_bytes > range->first + range->second.size_bytes) {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return stream->add(
      [=] { std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), size_bytes); });
}

CUresult cuLinkCreate(unsigned, CUjit_option*, void**, CUlinkState* link) {
  return give(link, nullptr);
}
CUresult cuLinkAddData(CUlinkState, CUjitInputType, void* text, size_t size_bytes, const char*,
                       unsigned, CUjit_option*, void**) {
  const auto lock = enter();
  ++state.counts.linked_texts;
  const std::string_view ptx(static_cast<char*>(text), size_bytes);
  return ptx.ends_with('\0') && ptx.find("unlinkable") == ptx.npos ? CUDA_SUCCESS
                                                                   : CUDA_ERROR_INVALID_PTX;
}
CUresult cuLinkComplete(CUlinkState, void** cubin, size_t* size_bytes) {
  state.links_held.wait(true);
  *cubin = &the_cubin;
  return give(size_bytes, 1);
}
CUresult cuLinkDestroy(CUlinkState) { return CUDA_SUCCESS; }

CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  const auto lock = enter_waiting_call();
  return give(module, new CUmod_st);
}
CUresult cuModuleUnload(CUmodule module) {
  const auto lock = enter_waiting_call();
  state.ranges.erase(std::bit_cast<CUdeviceptr>(&module->variable));
  delete module;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* symbol) {
  const auto lock = enter_waiting_call();
  module->functions.push_back({symbol});
  return give(function, &module->functions.back());
}
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size_bytes, CUmodule module, const char*) {
  const auto lock = enter();
  *address = std::bit_cast<CUdeviceptr>(&module->variable);
  state.ranges[*address] = {module->variable.size(), CU_MEMORYTYPE_DEVICE, 0};
  return give(size_bytes, module->variable.size());
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  if (which == CU_FUNC_ATTRIBUTE_PTX_VERSION) {
    return give(value, state.ptx_version);
  }
  return give(value, which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  const auto lock = enter();
  return give(stream, new CUstream_st);
}
CUresult cuStreamQuery(CUstream stream) {
  const auto lock = enter_uncapturable_call();
  return stream->work.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuStreamSynchronize(CUstream stream) {
  auto lock = enter_uncapturable_call();
  state.changed.wait(lock, [&] { return stream->work.empty(); });
  return CUDA_SUCCESS;
}
CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr word, cuuint64_t value, unsigned) {
  const auto lock = enter();
  return stream->add([=] { std::atomic_ref(*std::bit_cast<cuuint64_t*>(word)).store(value); });
}
// The value is taken to be there already, and every event to have happened.
CUresult cuStreamWaitValue64(CUstream, CUdeviceptr, cuuint64_t, unsigned) {
  const auto lock = enter();
  state.counts.early_holds += state.lease_launched ? 0 : 1;
  return CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, nullptr); }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream stream) {
  if (stream->thread.joinable()) {
    stream->thread.join();
  }
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** arguments, void**) {
  const auto lock = enter();
  if (function->symbol == "ringlane_executor") {
    state.lease_launched = true;
    ++state.counts.running;
    return stream->add([lease = *static_cast<ringlane::cuda::LeaseArguments*>(arguments[0])] {
      run_lease(lease);
      count_ended(lease.ended);
    });
  }
  if (function->symbol == fake_driver::kAwaitFlag) {
    ++state.counts.running;
    return stream->add([flag = *static_cast<std::atomic<bool>**>(arguments[0])] {
      while (!flag->load()) {
        std::this_thread::sleep_for(20us);
      }
      count_ended();
    });
  }
  return CUDA_SUCCESS;
}

// The back end looks these up, but the tests do not reach them.
constexpr CUresult kUnused = CUDA_ERROR_NOT_SUPPORTED;
CUresult cuCtxSetLimit(CUlimit, size_t) { return kUnused; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return kUnused; }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int*, CUfunction, int, size_t) {
  return kUnused;
}
CUresult cuLaunchCooperativeKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, CUstream, void**) {
  return kUnused;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

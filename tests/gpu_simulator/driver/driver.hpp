// The driver's objects, and what its files share. All of it needs the shared mutex.
#pragma once

#include <climits>
#include <span>

#include "driver/export.hpp"

struct CUctx_st {
  simulator::u64 id = 0;
  std::atomic<CUresult> error = CUDA_SUCCESS;  ///< Of the first fault.
  std::map<CUlimit, std::size_t> limits;
  /// Empty once the context is destroyed. The legacy stream comes first. A destroyed stream stays
  /// until its work has ended.
  std::vector<std::shared_ptr<CUstream_st>> streams;
};

struct CUstream_st {
  CUcontext context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  simulator::u64 id = 0;
  std::deque<simulator::OperationPtr> entries{};
  CUgraph capture = nullptr;
  bool is_capture_spoilt = false;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const void* capturing_thread = nullptr;
};

struct CUfunc_st {
  const simulator::Function* kernel = nullptr;
  CUmodule module = nullptr;
  bool is_loaded = false;
  std::map<CUfunction_attribute, int> settings{};
};

struct CUmod_st {
  CUcontext context = nullptr;
  std::shared_ptr<const simulator::Program> program;
  std::map<std::string, CUfunction> functions{};
};

namespace simulator {

inline constexpr int kTopPriority = -5;
inline constexpr u32 kMaxBlockThreads = 1024;
inline constexpr Dim kMaxBlock{1024, 1024, 64};
inline constexpr Dim kMaxGrid{INT_MAX, 65535, 65535};
inline constexpr u32 kDefaultSharedBytes = 48 << 10;
inline constexpr u32 kMaxSharedBytes = kMultiprocessor.shared_bytes - kReservedSharedBytes;
inline constexpr u64 kMemoryBytes = u64{4} << 30;

/// Owns each live object of a kind, and says which context's end destroys it.
template <class T>
inline auto& handles = *new std::map<const void*, std::pair<std::shared_ptr<T>, CUcontext>>;

template <class T>
T* create(T object, CUcontext owner = nullptr) {
  auto made = std::make_shared<T>(std::move(object));
  handles<T>[made.get()] = {made, owner};
  return made.get();
}

template <class T>
T& checked(T* handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) {
  require(handles<T>.contains(handle), otherwise);
  return *handle;
}

template <class T>
void destroy(T* handle) {
  handles<T>.erase(&checked(handle));
}

template <class... T>
void destroy_all_in(CUcontext context) {
  (std::erase_if(handles<T>, [&](const auto& each) { return each.second.second == context; }), ...);
}

/// What gpu_simulator.hpp sets.
inline struct {
  int allocation_limit = INT_MAX;
  bool is_capturing = false;
  bool holds_links = false;
  bool refuses_graph_launches = false;
} knobs;

// contexts.cpp
void check_device(CUdevice device);
/// The thread's context. Throws if there is none, or if a kernel of it has faulted.
CUctx_st& current();

// streams.cpp
/// Resolves the null stream and the other special ones.
CUstream_st& stream_of(CUstream handle);
CUstream add_stream(CUctx_st& context, unsigned flags = CU_STREAM_DEFAULT, int priority = 0);
/// What the stream's next entry must follow. Blocks while launches are kept out or it is full.
std::vector<OperationPtr> admit(CUstream_st& stream);
OperationPtr submit_in(const CUstream_st& stream, Work work,
                       const std::vector<OperationPtr>& after);
/// Adds an entry, or a node if the stream is being captured.
void enqueue(CUstream handle, Work work);
void synchronise(CUstream handle);
/// Waits for the work that the context has now.
void drain(CUctx_st& context);
/// The same, and keeps other threads' launches out meanwhile.
void quiesce(CUctx_st& context);
/// Fails, and spoils the captures, if any capture forbids this thread's call.
void refuse_during_capture();
void destroy_streams(CUctx_st& context);

/// While one exists, no thread can add to a stream.
class KeepLaunchesOut {
 public:
  KeepLaunchesOut();
  KeepLaunchesOut(const KeepLaunchesOut&) = delete;
  KeepLaunchesOut& operator=(const KeepLaunchesOut&) = delete;
  ~KeepLaunchesOut();
};

// allocations.cpp and copies.cpp
void destroy_allocations(CUcontext context);
Work make_copy(CUdeviceptr to, CUdeviceptr from, u64 size_bytes);

// modules.cpp. The handle may be a CUkernel.
CUfunc_st& function_of(CUfunction handle);
CUfunc_st& loaded(CUfunction handle);
int attribute_of(const CUfunc_st& function, CUfunction_attribute which);
void destroy_modules(CUcontext context);

// launches.cpp
Work make_launch(const CUDA_KERNEL_NODE_PARAMS& parameters,
                 std::span<const CUlaunchAttribute> attributes = {});

// graphs.cpp
CUgraph make_graph();
void destroy_graph(CUgraph graph);
/// Adds a node that follows the last.
void append_node(CUgraph graph, Work work);

}  // namespace simulator

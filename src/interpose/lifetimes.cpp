// The calls that make and destroy what the interposer keeps track of. All go to the driver.
#include <algorithm>

#include "backends/cuda/memory.hpp"
#include "interpose/process.hpp"

namespace ringlane::interpose {
namespace {

// Contexts.

/// The flag that makes copies and fills fully synchronous. The header names it from CUDA 12.1 on.
constexpr u32 kSynchronousMemoryOperations = 0x80;

CUcontext current_handle() {
  const AppContext* const context = Process::get().current_context();
  return context != nullptr ? context->handle : nullptr;
}

/// The back end loads its own kernels now, while none of the application's can be running.
void adopt_context(CUcontext handle) {
  Process& process = Process::get();
  process.add_context(handle);
  if (AppContext* context = process.find_context(handle);
      context != nullptr && process.speeds_up()) {
    context->legacy.make_engine();
    const cuda::ContextScope scope(handle);
    if (u32 flags = 0; cuda::driver().cuCtxGetFlags(&flags) == CUDA_SUCCESS &&
                       (flags & kSynchronousMemoryOperations) != 0) {
      process.note_sharing();
      process.deferred_wait.disable("CU_CTX_SYNC_MEMOPS");
    }
  }
}

CUresult create_context(const Invocation& invocation, CUcontext* made) {
  const Process::Busy busy;
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS) {
    adopt_context(*made);
  }
  return result;
}

void close_context(CUcontext handle) {
  Process& process = Process::get();
  process.deferred_wait.complete();
  if (const std::shared_ptr<cuda::Context> engine = cuda::Context::find(handle)) {
    engine->flush_streams();
  }
  process.remove_context(handle);
}

CUresult destroy_context(const Invocation& invocation, CUcontext handle) {
  const Process::Busy busy;
  close_context(handle);
  return invocation.pass();
}

struct Primaries {
  struct Primary {
    CUcontext handle = nullptr;
    int retains = 0;  // The application's.
  };

  std::recursive_mutex mutex;
  std::map<CUdevice, Primary> by_device;
};

// Never destroyed: the runtime releases its contexts as the process exits.
Primaries& primaries() {
  static auto* const instance = new Primaries;
  return *instance;
}

CUresult retain_primary(const Invocation& invocation, CUcontext* made, CUdevice device) {
  const Process::Busy busy;
  const CUresult result = invocation.forward();
  if (result == CUDA_SUCCESS) {
    const std::scoped_lock lock(primaries().mutex);
    auto& [handle, retains] = primaries().by_device[device];
    handle = *made;
    ++retains;
    adopt_context(handle);
  }
  return result;
}

bool is_retained(CUcontext handle) {
  const std::shared_ptr<cuda::Context> engine = cuda::Context::find(handle);
  return engine && engine->is_retained.load();
}

CUresult release_primary(const Invocation& invocation, CUdevice device) {
  const Process::Busy busy;
  const std::scoped_lock lock(primaries().mutex);
  auto& [handle, retains] = primaries().by_device[device];
  if (retains > 0 && --retains == 0 && !is_retained(handle) && !cuda::is_exiting()) {
    close_context(handle);
  }
  return invocation.forward();
}

CUcontext primary_of(CUdevice device) {
  const std::scoped_lock lock(primaries().mutex);
  return primaries().by_device[device].handle;
}

/// Many programs end with a reset, which would take an open Device's memory and streams from it.
/// Then this waits for the context's work instead, and gives the result.
std::optional<CUresult> spare_devices(CUcontext handle) {
  const std::shared_ptr<cuda::Context> engine = cuda::Context::find(handle);
  if (!engine || engine->devices.load() == 0) {
    return std::nullopt;
  }
  Process::get().show_queues(Process::get().find_context(handle));
  const Process::Busy busy;
  engine->flush_streams();
  const cuda::ContextScope scope(handle);
  return cuda::driver().cuCtxSynchronize();
}

CUresult reset_primary(const Invocation& invocation, CUdevice device) {
  if (const std::optional<CUresult> result = spare_devices(primary_of(device))) {
    return *result;
  }
  const Process::Busy busy;
  const std::scoped_lock lock(primaries().mutex);
  if (!cuda::is_exiting()) {
    close_context(primary_of(device));
  }
  return invocation.pass();
}

// Streams.

CUresult create_stream(const Invocation& invocation, CUstream* made, u32 flags) {
  const Process::Busy busy;
  const CUresult result = invocation.pass();
  if (AppContext* context = Process::get().current_context();
      context != nullptr && result == CUDA_SUCCESS) {
    context->add_stream(*made, (flags & CU_STREAM_NON_BLOCKING) == 0);
  }
  return result;
}

CUresult destroy_stream(const Invocation& invocation, CUstream handle) {
  Process& process = Process::get();
  const Process::Busy busy;
  process.deferred_wait.complete();
  for (const std::shared_ptr<AppContext>& context : process.contexts()) {
    if (AppStream* stream = context->find_stream(handle)) {
      stream->flush_related();
      context->remove_stream(handle);
    }
  }
  return invocation.pass();
}

// Any stream can join a capture by an event, so nothing becomes a task while there is one.

CUresult begin_capture(const Invocation& invocation) {
  Process& process = Process::get();
  const Process::Busy busy;
  process.deferred_wait.complete();
  ++process.captures;
  const CUresult result = invocation.pass();
  process.captures -= result == CUDA_SUCCESS ? 0 : 1;
  return result;
}

CUresult end_capture(const Invocation& invocation) {
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
      result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
    --Process::get().captures;
  }
  return result;
}

// Code.

CUresult load_image(const Invocation& invocation, void** made, const void* image) {
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS) {
    const bool is_library = invocation.call.name.starts_with("cuLibrary");
    Process::get().images.add(*made, image, is_library ? nullptr : current_handle());
  }
  return result;
}

/// Adapted code is compiled with no options, and must round as the loaded code does.
bool leaves_code_alone(std::span<const CUjit_option> options) {
  constexpr std::array kHarmless{CU_JIT_WALL_TIME,
                                 CU_JIT_INFO_LOG_BUFFER,
                                 CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                                 CU_JIT_ERROR_LOG_BUFFER,
                                 CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                                 CU_JIT_LOG_VERBOSE,
                                 CU_JIT_MAX_REGISTERS,
                                 CU_JIT_GENERATE_LINE_INFO};
  return std::ranges::all_of(
      options, [&](CUjit_option option) { return std::ranges::count(kHarmless, option) != 0; });
}

CUresult load_module(const Invocation& invocation, void** made, const void* image, u32 count,
                     const CUjit_option* options) {
  return leaves_code_alone({options, options != nullptr ? count : 0})
             ? load_image(invocation, made, image)
             : invocation.pass();
}

CUresult load_library(const Invocation& invocation, void** made, const void* image,
                      const CUjit_option* options, void** /*values*/, u32 count) {
  return load_module(invocation, made, image, count, options);
}

CUresult get_library_module(const Invocation& invocation, void** module, const void* library) {
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS) {
    Process::get().images.add_part(*module, library, current_handle());
  }
  return result;
}

CUresult get_kernel_function(const Invocation& invocation, void** function, CUkernel kernel) {
  const CUresult result = invocation.forward();
  const auto get_library = result == CUDA_SUCCESS && Process::get().current_context() != nullptr
                               ? cuda::driver().cuKernelGetLibrary
                               : nullptr;
  if (CUlibrary library = nullptr;
      get_library != nullptr && get_library(&library, kernel) == CUDA_SUCCESS) {
    Process::get().images.add_part(*function, library, current_handle());
  }
  return result;
}

CUresult unload(const Invocation& invocation, const void* owner) {
  Process& process = Process::get();
  const Process::Busy busy;
  process.images.remove(owner);
  for (const std::shared_ptr<AppContext>& context : process.contexts()) {
    context->remove_kernels(owner);
  }
  return invocation.pass();
}

// Memory.

CUresult allocate(const Invocation& invocation, const CUdeviceptr* made, std::size_t size_bytes) {
  const CUresult result = invocation.pass();
  Process& process = Process::get();
  // Memory that a graph allocates exists only while that runs.
  if (AppContext* context = process.current_context();
      context != nullptr && result == CUDA_SUCCESS && process.captures.load() == 0) {
    context->add_allocation(*made, size_bytes);
  }
  return result;
}

CUresult allocate_rows(const Invocation& invocation, const CUdeviceptr* made,
                       const std::size_t* pitch_bytes, std::size_t /*width_bytes*/,
                       std::size_t rows) {
  const CUresult result = invocation.pass();
  if (AppContext* context = Process::get().current_context();
      context != nullptr && result == CUDA_SUCCESS) {
    context->add_allocation(*made, *pitch_bytes * rows);
  }
  return result;
}

/// The memory is the stream's device's, which may not be the current one.
CUresult allocate_in_stream(const Invocation& invocation, const CUdeviceptr* made,
                            std::size_t size_bytes, CUstream stream) {
  return Process::get().find_stream(invocation, stream) != nullptr
             ? allocate(invocation, made, size_bytes)
             : invocation.pass();
}

CUresult free_memory(const Invocation& invocation, CUdeviceptr start) {
  for (const std::shared_ptr<AppContext>& context : Process::get().contexts()) {
    context->remove_allocation(start);
  }
  return invocation.pass();
}

/// After this call, the host can see what kernels do without asking CUDA.
CUresult expose_to_host(const Invocation& invocation) {
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS) {
    Process::get().deferred_wait.disable(invocation.call.name);
  }
  return result;
}

/// On some systems, the host must not touch managed memory while any kernel runs, as a run does.
void note_managed_memory(const Invocation& invocation) {
  Process& process = Process::get();
  process.deferred_wait.disable(invocation.call.name);
  if (const AppContext* context = process.current_context();
      context != nullptr && !context->has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)) {
    process.step_aside("the program has managed memory, which this GPU cannot share while it runs");
  }
}

CUresult get_managed_memory(const Invocation& invocation) {
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS) {
    note_managed_memory(invocation);
  }
  return result;
}

/// A module's variable may be managed.
CUresult get_variable(const Invocation& invocation, const CUdeviceptr* address) {
  const CUresult result = invocation.pass();
  if (result == CUDA_SUCCESS && address != nullptr && Process::get().current_context() != nullptr &&
      cuda::locate(std::bit_cast<void*>(*address), 1).kind == cuda::Region::Kind::managed) {
    note_managed_memory(invocation);
  }
  return result;
}

/// A graph's kernels must not use texture or surface references.
CUresult bind_reference(const Invocation& invocation) {
  Process::get().step_aside("the program binds texture or surface references");
  return invocation.pass();
}

/// After this call, another process, device or API can see GPU memory without a wait of ours.
CUresult expose_to_others(const Invocation& invocation) {
  Process::get().note_sharing();
  return expose_to_host(invocation);
}

template <std::size_t kFlagsArgument>
CUresult set_context_flags(const Invocation& invocation) {
  return (invocation.at<u32>(kFlagsArgument) & kSynchronousMemoryOperations) != 0
             ? expose_to_others(invocation)
             : invocation.pass();
}

constexpr std::array kLifetimeHooks{
    Hook{"cuCtxCreate", 0, handle<create_context>},
    Hook{"cuCtxDestroy", 0, handle<destroy_context>},
    Hook{"cuCtxDetach", 0, handle<destroy_context>},
    Hook{"cuDevicePrimaryCtxRetain", 0, handle<retain_primary>},
    Hook{"cuDevicePrimaryCtxRelease", 0, handle<release_primary>},
    Hook{"cuDevicePrimaryCtxReset", 0, handle<reset_primary>},
    Hook{"cuStreamCreate", 0, handle<create_stream>},
    Hook{"cuStreamDestroy", 0, handle<destroy_stream>},
    Hook{"cuStreamBeginCapture", 0, begin_capture},
    Hook{"cuStreamEndCapture", 0, end_capture},
    Hook{"cuModuleLoadData", 2000, handle<load_image>},
    Hook{"cuModuleLoadFatBinary", 2000, handle<load_image>},
    Hook{"cuModuleLoadDataEx", 2010, handle<load_module>},
    Hook{"cuLibraryLoadData", 12000, handle<load_library>},
    Hook{"cuLibraryGetModule", 12000, handle<get_library_module>},
    Hook{"cuKernelGetFunction", 12000, handle<get_kernel_function>},
    Hook{"cuModuleUnload", 0, handle<unload>},
    Hook{"cuLibraryUnload", 0, handle<unload>},
    Hook{"cuMemAlloc_v2", 3020, handle<allocate>},
    Hook{"cuMemAllocPitch_v2", 3020, handle<allocate_rows>},
    Hook{"cuMemAllocAsync", 11020, handle<allocate_in_stream>},
    Hook{"cuMemFree", 0, handle<free_memory>},
    Hook{"cuMemAllocHost", 0, expose_to_host},
    Hook{"cuMemAllocManaged", 0, get_managed_memory},
    Hook{"cuMemHostAlloc", 0, expose_to_host},
    Hook{"cuMemHostRegister", 0, expose_to_host},
    Hook{"cuMemPoolCreate", 0, expose_to_host},
    Hook{"cuMemCreate", 0, expose_to_host},
    Hook{"cuMemGetDefaultMemPool", 0, expose_to_host},  // These two give the host's pools too.
    Hook{"cuMemGetMemPool", 0, expose_to_host},
    Hook{"cuLibraryGetManaged", 0, get_managed_memory},
    Hook{"cuLibraryGetGlobal", 12000, handle<get_variable>},
    Hook{"cuModuleGetGlobal_v2", 3020, handle<get_variable>},
    Hook{"cuSurfRefSet", 0, bind_reference},
    Hook{"cuTexRefSet", 0, bind_reference},
    Hook{"cuEGL", 0, expose_to_others},
    Hook{"cuGL", 0, expose_to_others},
    Hook{"cuGraphics", 0, expose_to_others},
    Hook{"cuGreenCtx", 0, expose_to_others},
    Hook{"cuImportExternal", 0, expose_to_others},
    Hook{"cuIpc", 0, expose_to_others},
    Hook{"cuMemExport", 0, expose_to_others},
    Hook{"cuMemGetHandleForAddressRange", 0, expose_to_others},
    Hook{"cuMemImport", 0, expose_to_others},
    Hook{"cuMemPoolExport", 0, expose_to_others},
    Hook{"cuMemPoolImport", 0, expose_to_others},
    // These make copies and fills fully synchronous, for a network card that reads the memory.
    Hook{"cuCtxSetFlags", 0, set_context_flags<0>},
    Hook{"cuDevicePrimaryCtxSetFlags", 0, set_context_flags<1>},
    Hook{"cuPointerSetAttribute", 0, expose_to_others},
};

}  // namespace

std::span<const Hook> lifetime_hooks() { return kLifetimeHooks; }

}  // namespace ringlane::interpose

// As much of CUDA 13's runtime as the tests use, since the real one cannot run on the simulated
// GPU. Like the real one, it loads each file's code at its first use. Its calls of the driver pass
// through the interposer.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <bit>
#include <map>
#include <mutex>
#include <utility>

namespace {

struct File {
  const void* fatbin;
  CUlibrary library = nullptr;
};

struct Symbol {
  File* file;
  const char* name;
};

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

thread_local Configuration configuration;
thread_local cudaError_t last_error = cudaSuccess;

/// By their addresses on the host. Only static constructors add to it.
std::map<const void*, Symbol>& symbols() {
  static std::map<const void*, Symbol> all;
  return all;
}

/// Calls the driver in the primary context. The runtime's error codes are the driver's.
template <class Function, class... Args>
cudaError_t call(Function function, Args... arguments) {
  static auto* const primary = [] {
    CUcontext context = nullptr;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    return context;
  }();
  cuCtxSetCurrent(primary);
  const auto result = static_cast<cudaError_t>(function(arguments...));
  last_error = result != cudaSuccess ? result : last_error;
  return result;
}

CUlibrary library_of(const void* on_host) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  File& file = *symbols().at(on_host).file;
  if (file.library == nullptr) {
    call(cuLibraryLoadData, &file.library, file.fatbin, nullptr, nullptr, 0, nullptr, nullptr, 0);
  }
  return file.library;
}

void* variable_of(const void* on_host, std::size_t offset_bytes) {
  CUdeviceptr address = 0;
  call(cuLibraryGetGlobal, &address, nullptr, library_of(on_host), symbols().at(on_host).name);
  return std::bit_cast<void*>(address + offset_bytes);
}

CUdeviceptr on_device(const void* address) { return std::bit_cast<CUdeviceptr>(address); }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

// What the code that nvcc generates calls.

File* __cudaRegisterFatBinary(const void* fatbin) { return new File{fatbin}; }
void __cudaRegisterFatBinaryEnd(File* /*file*/) {}
void __cudaUnregisterFatBinary(File* file) { delete file; }
char __cudaInitModule(File* /*file*/) { return 1; }

void __cudaRegisterFunction(File* file, const void* on_host, char* /*unused*/, const char* name) {
  symbols().emplace(on_host, Symbol{file, name});
}

void __cudaRegisterVar(File* file, const void* on_host, char* /*unused*/, const char* name) {
  symbols().emplace(on_host, Symbol{file, name});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(CUkernel* kernel, const void* on_host) {
  return call(cuLibraryGetKernel, kernel, library_of(on_host), symbols().at(on_host).name);
}

cudaError_t __cudaLaunchKernel(CUfunction kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return call(cuLaunchKernel, kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
              shared_bytes, stream, arguments, nullptr);
}

// What programs call.

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* on_host) {
  CUkernel kernel = nullptr;
  const cudaError_t result = __cudaGetKernel(&kernel, on_host);
  return result != cudaSuccess ? result : call(cuKernelGetFunction, function, kernel);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  const char* text = "unknown error";
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text;
}

cudaError_t cudaDeviceSynchronize() { return call(cuCtxSynchronize); }
cudaError_t cudaDeviceReset() { return call(cuDevicePrimaryCtxReset, 0); }
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return call(cuStreamCreate, stream, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return call(cuStreamDestroy, stream); }
cudaError_t cudaFree(void* address) { return call(cuMemFree, on_device(address)); }

cudaError_t cudaMalloc(void** address, std::size_t size_bytes) {
  return call(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(address), size_bytes);
}

cudaError_t cudaMemset(void* address, int byte, std::size_t size_bytes) {
  return call(cuMemsetD8, on_device(address), byte, size_bytes);
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size_bytes,
                       cudaMemcpyKind /*kind*/) {
  return call(cuMemcpy, on_device(to), on_device(from), size_bytes);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size_bytes,
                            cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return call(cuMemcpyAsync, on_device(to), on_device(from), size_bytes, stream);
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t size_bytes,
                               std::size_t offset_bytes, cudaMemcpyKind kind) {
  return cudaMemcpy(variable_of(symbol, offset_bytes), from, size_bytes, kind);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, std::size_t size_bytes,
                                 std::size_t offset_bytes, cudaMemcpyKind kind) {
  return cudaMemcpy(to, variable_of(symbol, offset_bytes), size_bytes, kind);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

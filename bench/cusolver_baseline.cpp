#include "cusolver_baseline.hpp"

#include <cuda.h>
#include <cusolverDn.h>
#include <fmt/core.h>

#include <string>
#include <vector>

#include "library_call.hpp"

#define RINGLANE_DRIVER(function, ...) RINGLANE_LIBRARY_CALL(driver, function, __VA_ARGS__)

// A function of cuSOLVER, as Session::bind gives it.
#define RINGLANE_SOLVER(function) \
  session.bind(RINGLANE_LIBRARY_FUNCTION(session.solver, function), #function)

namespace ringlane::bench::cusolver {
namespace {

using linalg::Matrix;

/// One for the process, on a stream of its own. Makes the device's primary context current.
struct Session {
  static const Session& of(const Device& device) {
    static const Session session(device.info().id);
    return session;
  }

  explicit Session(const std::string& id) {
    CUdevice gpu = 0;
    CUcontext context = nullptr;
    RINGLANE_DRIVER(cuDeviceGet, &gpu, std::stoi(id.substr(id.find(':') + 1)));
    RINGLANE_DRIVER(cuDevicePrimaryCtxRetain, &context, gpu);
    RINGLANE_DRIVER(cuCtxSetCurrent, context);
    RINGLANE_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    RINGLANE_LIBRARY_CALL(solver, cusolverDnCreate, &handle);
    RINGLANE_LIBRARY_CALL(solver, cusolverDnSetStream, handle, stream);
    RINGLANE_LIBRARY_CALL(solver, cusolverDnCreateParams, &parameters);
  }

  /// `function` with the handle as its first argument, followed by a wait.
  template <class Function>
  auto bind(Function* function, const char* name) const {
    return [=, this, wait = RINGLANE_LIBRARY_FUNCTION(driver, cuStreamSynchronize)](auto... rest) {
      require_zero(function(handle, rest...), name);
      require_zero(wait(stream), "cuStreamSynchronize");
    };
  }

  SharedLibrary driver{"libcuda.so.1", "install NVIDIA's driver"};
  SharedLibrary solver{fmt::format("libcusolver.so.{}", CUSOLVER_VER_MAJOR), kInstallTheToolkit};
  CUstream stream = nullptr;
  cusolverDnHandle_t handle = nullptr;
  cusolverDnParams_t parameters = nullptr;
};

/// A Buffer that becomes whatever pointer a parameter is.
struct Pointer {
  Buffer buffer;

  template <class T>
  operator T*() const {
    return static_cast<T*>(buffer.data());
  }
};

Pointer make_info(const Device& device, const Matrix& a) {
  return {device.allocate(a.batch * sizeof(int))};
}

Pointer addresses_of(const Device& device, const Matrix& a) {
  std::vector<void*> addresses(a.batch);
  for (std::size_t index = 0; index < addresses.size(); ++index) {
    addresses[index] =
        static_cast<std::byte*>(a.buffer.data()) + index * a.rows * a.columns * size_of(a.scalar);
  }
  return {device.upload(std::span{addresses})};
}

cublasFillMode_t fill_mode(linalg::Triangle triangle) {
  return triangle == linalg::Triangle::lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
}

bool is_single(const Matrix& a) { return a.scalar == linalg::Scalar::float32; }

/// potrf and potri have the same parameters.
template <class Size, class Function>
Call in_place(const Device& device, const Matrix& a, cublasFillMode_t fill, Size size,
              Function function) {
  const auto n = static_cast<int>(a.rows);
  int count = 0;
  size(fill, n, Pointer{a.buffer}, n, &count);
  const Pointer work{device.allocate(count * size_of(a.scalar))};
  return [=, entries = Pointer{a.buffer}, info = make_info(device, a)] {
    function(fill, n, entries, n, work, count, info);
  };
}

}  // namespace

Call potrf(const Device& device, const Matrix& a, linalg::Triangle triangle) {
  const Session& session = Session::of(device);
  const cublasFillMode_t fill = fill_mode(triangle);
  if (a.batch == 1) {
    return is_single(a) ? in_place(device, a, fill, RINGLANE_SOLVER(cusolverDnSpotrf_bufferSize),
                                   RINGLANE_SOLVER(cusolverDnSpotrf))
                        : in_place(device, a, fill, RINGLANE_SOLVER(cusolverDnDpotrf_bufferSize),
                                   RINGLANE_SOLVER(cusolverDnDpotrf));
  }
  const auto batched = [&](auto function) -> Call {
    return [=, entries = addresses_of(device, a), info = make_info(device, a)] {
      function(fill, int(a.rows), entries, int(a.rows), info, int(a.batch));
    };
  };
  return is_single(a) ? batched(RINGLANE_SOLVER(cusolverDnSpotrfBatched))
                      : batched(RINGLANE_SOLVER(cusolverDnDpotrfBatched));
}

Call xpotrf(const Device& device, const Matrix& a, linalg::Triangle triangle) {
  const Session& session = Session::of(device);
  const cublasFillMode_t fill = fill_mode(triangle);
  const cudaDataType type = is_single(a) ? CUDA_R_32F : CUDA_R_64F;
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
  RINGLANE_SOLVER(cusolverDnXpotrf_bufferSize)
  (session.parameters, fill, a.rows, type, a.buffer.data(), a.rows, type, &device_bytes,
   &host_bytes);
  return [=, function = RINGLANE_SOLVER(cusolverDnXpotrf), parameters = session.parameters,
          work = device.allocate(device_bytes), host = device.allocate(host_bytes, Memory::host),
          info = make_info(device, a)] {
    function(parameters, fill, a.rows, type, a.buffer.data(), a.rows, type, work.data(),
             device_bytes, host.data(), host_bytes, info);
  };
}

Call potrs(const Device& device, const Matrix& l, const Matrix& b) {
  const Session& session = Session::of(device);
  const auto solve = [&](auto function, Pointer factors, Pointer sides, auto... batch) -> Call {
    return [=, n = int(l.rows), info = make_info(device, l)] {
      function(CUBLAS_FILL_MODE_LOWER, n, int(b.columns), factors, n, sides, n, info, batch...);
    };
  };
  if (l.batch == 1) {
    return is_single(l) ? solve(RINGLANE_SOLVER(cusolverDnSpotrs), {l.buffer}, {b.buffer})
                        : solve(RINGLANE_SOLVER(cusolverDnDpotrs), {l.buffer}, {b.buffer});
  }
  const Pointer factors = addresses_of(device, l);
  const Pointer sides = addresses_of(device, b);
  return is_single(l)
             ? solve(RINGLANE_SOLVER(cusolverDnSpotrsBatched), factors, sides, int(l.batch))
             : solve(RINGLANE_SOLVER(cusolverDnDpotrsBatched), factors, sides, int(l.batch));
}

Call potri(const Device& device, const Matrix& l) {
  const Session& session = Session::of(device);
  constexpr cublasFillMode_t kFill = CUBLAS_FILL_MODE_LOWER;
  return is_single(l) ? in_place(device, l, kFill, RINGLANE_SOLVER(cusolverDnSpotri_bufferSize),
                                 RINGLANE_SOLVER(cusolverDnSpotri))
                      : in_place(device, l, kFill, RINGLANE_SOLVER(cusolverDnDpotri_bufferSize),
                                 RINGLANE_SOLVER(cusolverDnDpotri));
}

}  // namespace ringlane::bench::cusolver

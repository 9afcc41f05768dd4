// What a Cholesky does on one kind of device.
#pragma once

#include <memory>
#include <ringlane/linalg.hpp>

namespace ringlane::linalg::detail {

/// Works on the lower triangles of a checked batch. Its calls get checked arguments, and nothing
/// that is empty.
class Engine {
 public:
  Engine(Device device, Matrix lower);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  virtual Task factor(const Queue& queue, const TaskOptions& options) const = 0;
  virtual Task solve(const Queue& queue, const Matrix& b, const TaskOptions& options) const = 0;
  virtual Task log_determinant(const Queue& queue, const Buffer& result,
                               const TaskOptions& options) const = 0;

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] const Matrix& lower() const { return lower_; }
  [[nodiscard]] const Buffer& info() const { return info_; }

 private:
  Device device_;
  Matrix lower_;
  Buffer info_;
};

/// Tiles as host nodes of a graph, over OpenBLAS. For a device whose memory is the host's.
std::unique_ptr<Engine> make_host_engine(const Device& device, const Matrix& lower);

/// How make_kernel_engine splits a large matrix.
struct Panels {
  /// What is left of a matrix is factored in one launch once its order is this or less. Above it,
  /// the small tiles of that kernel wait for memory.
  int last_width = 8192;
  /// A multiple of abi::kTrailingTile, and no more than last_width.
  int width = 2048;
};

/// The CUDA kernels of linalg/device.
std::unique_ptr<Engine> make_kernel_engine(const Device& device, const Matrix& lower,
                                           const Panels& panels = {});

/// The OpenCL C kernels of linalg/device/tiled.cl.
std::unique_ptr<Engine> make_tiled_engine(const Device& device, const Matrix& lower);

}  // namespace ringlane::linalg::detail

// What a Handle does on one kind of device.
#pragma once

#include <memory>
#include <optional>
#include <ringlane/linalg/handle.hpp>
#include <utility>

#include "linalg/device/abi.hpp"
#include "linalg/sequence.hpp"

namespace ringlane::linalg::detail {

/// Matrix m of `from` goes to matrix m of `to`, for as many as `from` has.
struct Copy {
  View to{};
  View from{};
  abi::Part part = abi::Part::whole;
  /// Optional: an std::int32_t for each m, to use in its place in `to`, or in `from`.
  Buffer to_index{};
  Buffer from_index{};
  Buffer shifts{};     ///< Optional: a scalar for each m, to add to the diagonal.
  Buffer predicate{};  ///< Optional: nothing is copied if this std::int32_t is 0.
};

/// One vector's part of an update or a downdate: see abi::Rotation.
struct Modification {
  View v{};
  bool downdate = false;
  bool first = false;  ///< Later vectors leave a status that is already bad.
  Status status{};
  Buffer p{};           ///< The solutions of L p = v, one after another.
  Buffer rotations{};   ///< Room for an abi::Rotation for each entry of those.
  Buffer any_failed{};  ///< An std::int32_t. It is set with Status::failed, and stops all changes.
};

/// Its calls add steps to a Sequence. They get checked arguments and nothing that is empty, and
/// know only lower triangles.
class Engine {
 public:
  explicit Engine(Device device) : device_(std::move(device)) {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  [[nodiscard]] const Device& device() const { return device_; }

  virtual void prepare(const Matrix& lower) const = 0;
  virtual void copy(Sequence& steps, const Copy& copy) const = 0;
  virtual void factor(Sequence& steps, const View& a, const Matrix& lower, const Status& status,
                      const FactorOptions& how) const = 0;
  virtual void solve(Sequence& steps, const Matrix& lower, System system, const View& b,
                     const Matrix& x) const = 0;
  /// `result` is row-major.
  virtual void invert(Sequence& steps, const Matrix& lower, const Matrix& result) const = 0;
  virtual void rotate(Sequence& steps, const Matrix& lower, const Modification& change) const = 0;
  virtual void log_determinant(Sequence& steps, const Matrix& lower, const Buffer& info,
                               const Buffer& result) const = 0;

 protected:
  /// For an engine that works only in place. Adds nothing if `from` is already `to`.
  void bring(Sequence& steps, const Matrix& to, const View& from, abi::Part part) const;
  /// Copies the upper triangle over the lower.
  void mirror(Sequence& steps, const Matrix& matrix) const;

 private:
  Device device_;
};

/// Tiles as host nodes of a graph, over OpenBLAS. For a device whose memory is the host's.
std::unique_ptr<Engine> make_host_engine(const Device& device);

/// How a large matrix is split for the CUDA kernels.
struct Panels {
  int last_width;  ///< What is left of a matrix is factored in one launch once it is this small.
  int width;       ///< A multiple of abi::kTrailingTile, and no more than last_width.
};

/// The kernel for a solve above abi::kSmallOrder. `warps` is only for up to abi::kWarpOrder.
enum class Solver : std::uint8_t { warps, vectors, tiles };

/// Choices that the engine otherwise makes from the sizes. Tests set them to reach every kernel.
struct KernelChoices {
  std::optional<Panels> panels{};
  std::optional<Solver> solver{};
};

/// The CUDA kernels of linalg/device.
std::unique_ptr<Engine> make_kernel_engine(const Device& device, const KernelChoices& choices = {});

/// The OpenCL C kernels of linalg/device/tiled.cl.
std::unique_ptr<Engine> make_tiled_engine(const Device& device);

}  // namespace ringlane::linalg::detail

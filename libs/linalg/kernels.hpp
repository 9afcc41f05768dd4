// Loads the CUDA kernels of linalg/device.
#pragma once

#include <compare>
#include <map>
#include <memory>
#include <mutex>
#include <ringlane/linalg.hpp>
#include <string_view>
#include <utility>

namespace ringlane::linalg {

enum class Source : std::uint8_t { factor, small, solve, vector, support, wgmma, check, blocks };

/// One build of a source. Sizes, strides and alignment are arguments, so there are no others.
struct Module {
  Source source;
  Scalar scalar;
  Order order = Order::row_major;  ///< Only Source::factor has both.

  friend auto operator<=>(const Module&, const Module&) = default;
};

/// The machine code that the library holds, if it runs on the device. Otherwise compiles the
/// source.
Program load_module(const Device& device, const Module& module);

/// Whether the library holds Source::wgmma for the device. It is never compiled at run time.
bool has_wgmma(const Device& device);

/// A device's kernels, each loaded when it is first asked for. Any thread may use it.
class Kernels {
 public:
  /// All who have the kernels of one Device at the same time share them.
  static std::shared_ptr<Kernels> of(const Device& device);

  explicit Kernels(Device device) : device_(std::move(device)) {}

  void load(const Module& module);
  /// `name` must be a literal.
  const Kernel& get(const Module& module, std::string_view name);

 private:
  const Program& program(const Module& module);

  Device device_;
  std::mutex mutex_;
  std::map<Module, Program> programs_;
  std::map<std::pair<Module, std::string_view>, Kernel> kernels_;
};

/// These kernels are too wide or too long for the resident executor.
inline Launch launched(Dim3 grid, Dim3 block, std::size_t shared_bytes = 0) {
  return {.grid = grid, .block = block, .shared_bytes = shared_bytes, .path = Path::launch};
}

}  // namespace ringlane::linalg

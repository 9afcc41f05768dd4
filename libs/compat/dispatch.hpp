// A launch as HSA and ATMI describe it: a grid counted in work-items, and the arguments as one
// block of bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ringlane/queue.hpp>
#include <span>
#include <vector>

#include "compat/code_object.hpp"

namespace ringlane::compat {

using Extents = std::array<std::uint32_t, 3>;

/// The last work-group along an axis may be partial. Only an empty grid may have empty work-groups.
struct Grid {
  Extents items{1, 1, 1};
  Extents group{1, 1, 1};
  std::size_t dynamic_shared_bytes = 0;
  Fence acquire = Fence::system;
  Fence release = Fence::system;

  [[nodiscard]] bool empty() const { return items[0] == 0 || items[1] == 0 || items[2] == 0; }
};

class Dispatch {
 public:
  /// Runs exactly the grid's work-items. If the last work-groups are partial, it takes the kernel's
  /// guard, or else the largest equal work-groups that make up the grid. Throws Error (unsupported)
  /// if it would change those of a kernel that has group memory.
  Dispatch(KernelPtr kernel, const Grid& grid);

  /// For the caller to fill, as KernelInfo::parameters lay it out.
  [[nodiscard]] std::span<std::byte> arguments();

  /// The values of the pointer parameters, in order.
  [[nodiscard]] std::vector<const void*> pointers() const;
  /// For a device without Capabilities::shared_addresses: a Buffer for each of pointers().
  void bind(std::vector<Buffer> buffers) { buffers_ = std::move(buffers); }

  /// Throws as Queue::submit does.
  [[nodiscard]] Task submit(const Queue& queue, const std::vector<Task>& after = {}) const;

 private:
  [[nodiscard]] std::span<const std::byte> bytes_of(const Parameter& parameter) const;

  KernelPtr kernel_;
  const Kernel* guard_ = nullptr;
  std::optional<Launch> launch_;  // Empty for an empty grid.
  std::size_t header_bytes_ = 0;  // What a guard takes before the kernel's own arguments.
  std::vector<std::byte> bytes_;
  std::vector<Buffer> buffers_;
};

}  // namespace ringlane::compat

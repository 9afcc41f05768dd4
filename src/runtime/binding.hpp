// Checks a kernel's arguments against its parameters, and lays them out. Both functions throw
// Error.
#pragma once

#include "runtime/work.hpp"

namespace ringlane::detail {

/// Numbers, pointers, structs and unmarked buffers, on the stack.
struct PlainArguments {
  [[nodiscard]] std::span<const std::byte> bytes() const { return {storage.data(), size}; }

  alignas(16) std::array<std::byte, kMaxArgumentBytes> storage;
  std::size_t size;
  boost::container::small_vector<const BufferState*, 16> buffers;
};

/// Takes no reference and no lock. Returns false if the arguments are not plain.
bool bind_plain(const KernelState& kernel, Arguments arguments, PlainArguments& bound);

void bind(const KernelState& kernel, Arguments arguments, BoundArguments& bound,
          std::vector<BufferAccess>& accesses);

}  // namespace ringlane::detail

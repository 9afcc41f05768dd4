// Kernels that the host's compiler built: loading them, and running their blocks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "backends/cpu/polling.hpp"
#include "runtime/backend.hpp"

namespace ringlane::cpu {

inline constexpr std::uint32_t kMaxBlock = 1024;
inline constexpr std::size_t kMaxSharedBytes = std::size_t{256} * 1024;

/// What LoadedKernel::handle points to.
struct Kernel;

/// Whether it may wait for another block, another kernel or the host: it uses the result of an
/// atomic operation, reads volatile memory, has a fence, or sleeps. Errs towards true. A block that
/// polls yields its core about every 100 us, but keeps its system thread until it ends.
bool may_wait(const Kernel& kernel);

/// Whether it may wait without a ConductObserver being told. Code for an interface before version 3
/// does, and so does the `wait` of the standard library's atomics.
bool may_wait_unseen(const Kernel& kernel);

struct Grid {
  std::array<std::uint32_t, 3> blocks;
  std::array<std::uint32_t, 3> threads;
  std::uint32_t shared_bytes;  ///< Dynamic.
  const void* arguments;       ///< Aligned to 16.
};

/// Runs the blocks whose linear indices are in [first, last), in order, on this thread. If one
/// traps or fails an assertion, stops and returns the cause.
std::optional<std::string> run_blocks(const Kernel& kernel, const Grid& grid, std::uint64_t first,
                                      std::uint64_t last, ConductObserver* observer = nullptr);

/// Loads a shared object. Each call gives its own copy of the variables.
std::unique_ptr<detail::Module> load_module(const detail::Image& image);

}  // namespace ringlane::cpu

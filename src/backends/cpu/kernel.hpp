// Kernels that the host's compiler built: loading them, and running their blocks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "runtime/backend.hpp"

namespace ringlane::cpu {

inline constexpr std::uint32_t kMaxBlock = 1024;
inline constexpr std::size_t kMaxSharedBytes = std::size_t{256} * 1024;

/// What LoadedKernel::handle points to.
struct Kernel;

/// Whether it may wait for another block, another kernel or the host: it reads volatile memory,
/// sleeps, or has a loop that may be polling. Errs towards true. Such a block yields its core about
/// every 100 us while it polls, but keeps its system thread until it ends.
bool may_wait(const Kernel& kernel);

struct Grid {
  std::array<std::uint32_t, 3> blocks;
  std::array<std::uint32_t, 3> threads;
  std::uint32_t shared_bytes;  ///< Dynamic.
  const void* arguments;       ///< Aligned to 16.
};

/// Runs the blocks whose linear indices are in [first, last), in order, on this thread. If one
/// traps or fails an assertion, stops and returns the cause.
std::optional<std::string> run_blocks(const Kernel& kernel, const Grid& grid, std::uint64_t first,
                                      std::uint64_t last);

/// Loads a shared object. Each call gives its own copy of the variables.
std::unique_ptr<detail::Module> load_module(const detail::Image& image);

}  // namespace ringlane::cpu

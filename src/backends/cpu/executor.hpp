// Running a kernel's grid on the CPU's workers, with the tasks that it submits.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <span>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/workers.hpp"

namespace ringlane::cpu {

/// A loaded kernel, and what is known of its runs. LoadedKernel::handle points to it.
struct Entry {
  static constexpr std::int64_t kUnknownNs = 1'000'000'000;

  const Kernel* kernel = nullptr;
  std::string name;
  bool may_wait = false;
  bool may_wait_unseen = false;
  /// How long a block took when last seen. Any worker writes it, and it is only a hint.
  mutable std::atomic<std::int64_t> block_ns{kUnknownNs};
  mutable std::uint16_t number = 0;  ///< In the executor's table, under its lock; 0 if it is not.
};

inline const Entry& entry_of(const detail::LoadedKernel& kernel) {
  return *static_cast<const Entry*>(kernel.handle);
}

Grid grid_of(const Launch& launch, const void* arguments);

/// Thread-safe.
class Executor {
 public:
  Executor(std::uint32_t worker_count, bool dedicated) : workers(worker_count, dedicated) {}

  /// Whether so many blocks would be over before another worker could be woken for a share. A
  /// kernel that may wait never is.
  [[nodiscard]] static bool is_brief(const Entry& entry, std::uint64_t blocks);

  /// On a worker: runs every block, with the help of the free ones, until `children` have drained
  /// too. Returns what made it fail, or null.
  std::exception_ptr run(const Entry& entry, const Grid& grid, Priority priority,
                         std::span<abi::ChildRing* const> children = {});

  /// The number by which running kernels submit this one. Throws Error if all are taken.
  std::uint16_t add_to_table(const Entry& entry);
  void remove_from_table(const Entry& entry);

  Workers workers;

 private:
  class GridJob;
  class ChildJob;

  std::exception_ptr run_grid(const Entry& entry, const Grid& grid, Priority priority);
  /// Takes the ring's next packet, if it has one, and gives its kernel.
  const Entry* take_child(abi::ChildRing& ring, abi::Packet& packet);

  std::mutex table_mutex_;  // Also keeps a slot from being rewritten while it is read.
  std::vector<const Entry*> table_{nullptr};
};

}  // namespace ringlane::cpu

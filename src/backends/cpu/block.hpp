// Runs the threads of a block that has met a barrier or a warp collective.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/fiber.hpp"
#include "backends/cpu/lockstep.hpp"
#include "backends/cpu/polling.hpp"
#include "compile/host/include/ringlane_cpu/abi.hpp"

namespace ringlane::cpu {

/// Thrown through a kernel's frames to end a thread of a block that has failed.
struct BlockFailed {};

/// One for each system thread, which runs one block at a time. A thread runs until it must wait,
/// and takes a fiber only then. The calls are those of cpu_abi::Runtime.
class Block {
 public:
  /// Comes before a range of blocks. `observer` may be null. Code for an interface before version 3
  /// gives no samples.
  void start(ConductObserver* observer, bool gives_samples) {
    detector_.start(observer);
    gives_samples_ = gives_samples;
  }

  /// The threads before `thread` have returned, and the caller is `thread`.
  void split(const cpu_abi::Kernel& kernel, const cpu_abi::Launch& launch, std::uint32_t thread);
  void join();

  cpu_abi::Tally barrier(bool vote);
  cpu_abi::u64 collective(std::uint32_t mask, cpu_abi::Combine combine, cpu_abi::u64 value,
                          std::uint32_t operand);
  std::uint32_t converge(std::uint32_t site);
  void yield();
  void sleep(std::chrono::nanoseconds duration);

  [[nodiscard]] std::uint32_t enter() const { return positions_[current_].depth(); }
  void mark(std::uint32_t level, std::uint32_t site);
  void leave(std::uint32_t level) { positions_[current_].leave(level); }
  void access(bool is_store);
  cpu_abi::Advice sample(cpu_abi::Access access, const void* address, cpu_abi::u64 value,
                         std::uint32_t thread);
  [[nodiscard]] bool is_yield_due(std::uint32_t thread) const {
    return detector_.is_yield_due(turn_owner(thread));
  }

  /// Throws BlockFailed. The block need not be split.
  [[noreturn]] void fail(std::string cause);

  /// Once BlockFailed has reached the system thread's own stack: ends the other threads, and gives
  /// the first cause.
  std::string recover();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::uint32_t kWarpSize = cpu_abi::kWarpSize;
  static constexpr std::uint32_t kMaxThreads = cpu_abi::kMaxBlock;

  /// What the lanes that run have done while later lanes of their warp wait for them in lockstep.
  struct Divergence {
    std::uint64_t steps = 0;
    std::uint64_t accesses = 0;  ///< Estimated from samples, as is the next.
    std::uint64_t repeats_in_a_row = 0;
    bool is_overtaken = false;  ///< The later lanes have stopped waiting.
  };

  /// Sets of lanes, one bit each, and what they wait for.
  struct Warp {
    std::uint32_t alive = 0;  ///< Have not returned. They may not have started.
    std::uint32_t at_barrier = 0;
    std::uint32_t at_collective = 0;
    std::uint32_t converging = 0;
    std::uint32_t yielded = 0;
    // In lockstep: the lanes that wait for their turn to start a statement, to load and to store.
    std::array<std::uint32_t, 3> at_step{};
    std::uint32_t has_accessed = 0;  ///< Volatile memory, in their current statement.
    Divergence divergence;
    std::array<cpu_abi::Lane, kWarpSize> lanes{};
    std::array<std::uint32_t, kWarpSize> masks{};
    std::array<cpu_abi::Combine, kWarpSize> combines{};
  };

  static void serve(Fiber& self);
  void run_current();
  void retire_current();

  /// Blocks the current thread until it is woken.
  void wait();
  void switch_from(Fiber& self);
  /// Makes another thread current, and gives the fiber to run it on.
  Fiber& pick();
  Fiber& start_next();
  Fiber& pick_to_unwind();

  void wake(std::uint32_t warp, std::uint32_t lanes);
  void try_barrier();
  void try_collective(std::uint32_t warp, std::uint32_t lane);
  /// When no thread can run: wakes those that yielded or wait to converge, or fails the block.
  void wake_stalled();
  /// Each removes the lanes of the warp that go next from those that wait, and returns them.
  static std::uint32_t take_converged(Warp& warp);
  std::uint32_t take_next_step(std::uint32_t index);
  /// Counts a step of a warp that has diverged. Returns whether its later lanes take it too.
  bool may_overtake(Divergence& divergence) const;
  /// Lets the system's other threads have the core, if this block has only polled for a while.
  void share_core();
  [[nodiscard]] std::string describe_deadlock() const;

  /// The threads of a block that is split may poll in turns, between collectives. So they count as
  /// one thread, until another starts.
  [[nodiscard]] std::uint32_t turn_owner(std::uint32_t thread) const {
    return kernel_ != nullptr ? started_ - 1 : thread;
  }
  [[nodiscard]] Warp& current_warp() { return warps_[current_ / kWarpSize]; }
  [[nodiscard]] std::uint32_t current_bit() const { return 1U << (current_ % kWarpSize); }

  const cpu_abi::Kernel* kernel_ = nullptr;
  const cpu_abi::Launch* launch_ = nullptr;
  std::uint32_t threads_ = 0;
  std::uint32_t warp_count_ = 0;
  std::uint32_t alive_ = 0;
  std::uint32_t started_ = 0;  ///< Threads start in order.
  std::uint32_t current_ = 0;
  std::optional<std::string> failure_;

  cpu_abi::Tally arrivals_{};
  cpu_abi::Tally last_barrier_{};  ///< Every thread reads it before the next barrier can end.

  // Since the last stall: how many threads went to sleep, and when the first is due.
  std::optional<Clock::time_point> wake_time_;
  std::uint32_t sleepers_ = 0;

  bool gives_samples_ = false;
  std::uint32_t steps_ = 0;
  Clock::time_point next_share_;
  std::vector<Position> positions_;  ///< By thread, once a block has run in lockstep.

  // The threads that can run, first in and first out.
  std::array<std::uint16_t, kMaxThreads> ready_{};
  std::uint32_t ready_head_ = 0;
  std::uint32_t ready_tail_ = 0;

  std::array<Warp, kMaxThreads / kWarpSize> warps_{};
  std::array<Fiber*, kMaxThreads> fiber_of_{};
  Fiber own_stack_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_fibers_;
  PollDetector detector_;
};

/// The calling system thread's.
Block& this_block();

}  // namespace ringlane::cpu

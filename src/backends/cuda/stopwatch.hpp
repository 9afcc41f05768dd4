// The times that a stream's commands take on the GPU: for traces, and for placement.
#pragma once

#include <deque>

#include "backends/cuda/device/executor_abi.hpp"
#include "backends/cuda/kernel.hpp"
#include "runtime/block_pool.hpp"
#include "runtime/stream.hpp"

namespace ringlane::cuda {

/// The stream's lock guards it.
class Stopwatch {
 public:
  /// Words of pinned host memory to which the GPU will have written its clock once the stream has
  /// reached `value`.
  struct Lap {
    u64 value = 0;
    const u64* started_ns = nullptr;
    const u64* ended_ns = nullptr;
    /// If not null, it was read one empty step before `started_ns`. That step's time is taken off.
    const u64* earlier_ns = nullptr;
    /// Holds the words if kernels write them, which then are 0 until they do.
    detail::Block words{};
    Estimate* estimate = nullptr;  ///< If not null, it gets the time. `owner` keeps it alive.
    std::shared_ptr<const void> owner{};
    u32 discount_ns = 0;  ///< What is taken off without `earlier_ns`.
    u32 tasks = 1;        ///< The others have the next values, and the next slots of a ring.
  };

  /// With `keeps_times`, every lap is also kept for take_times().
  explicit Stopwatch(bool keeps_times) : keeps_times_(keeps_times) {}

  void add(Lap&& lap) { laps_.push_back(std::move(lap)); }
  /// The same for a task of one slot that is only traced. Such tasks in a row share one Lap.
  void add(u64 value, const executor::PacketTimes& times) {
    if (!laps_.empty()) {
      if (Lap& last = laps_.back();
          last.estimate == nullptr && last.value + last.tasks == value &&
          last.started_ns + kSlotWords * last.tasks == &times.started_ns &&
          last.ended_ns == last.started_ns + 1) {
        ++last.tasks;
        return;
      }
    }
    add({.value = value, .started_ns = &times.started_ns, .ended_ns = &times.ended_ns});
  }
  [[nodiscard]] bool is_running() const { return !laps_.empty(); }

  /// Reads the laps that have ended. `completed` is the stream's word.
  void read(u64 completed);
  std::deque<Lap> take_laps() { return std::exchange(laps_, {}); }
  std::vector<detail::CommandTimes> take_times() { return std::exchange(times_, {}); }

 private:
  static constexpr std::size_t kSlotWords = sizeof(executor::PacketTimes) / sizeof(u64);

  bool keeps_times_;
  std::deque<Lap> laps_;
  std::vector<detail::CommandTimes> times_;
};

}  // namespace ringlane::cuda

// The times of ended tasks, and Chrome's trace JSON made from them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <ringlane/time.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace ringlane::detail {

using Name = std::shared_ptr<const std::string>;

struct TaskKey {
  std::uint64_t queue = 0;
  std::uint64_t number = 0;

  friend bool operator==(const TaskKey&, const TaskKey&) = default;
};

struct TaskKeyHash {
  std::size_t operator()(const TaskKey& key) const noexcept {
    return (key.queue * 0x9e3779b97f4a7c15U) + key.number;
  }
};

struct TraceEvent {
  TaskKey key{};
  std::shared_ptr<const std::string> queue_name{};  ///< If null or empty, the queue's number.
  std::shared_ptr<const std::string> name{};        ///< The kernel's, or the kind of task.
  std::string label{};
  const char* path = nullptr;  ///< A string literal, or null.
  TaskTimes times{};
  std::vector<TaskKey> after{};
};

/// Keeps the last `capacity` events, and counts the rest. Every call is thread-safe.
class Trace {
 public:
  /// An event keeps this much of its label and of its dependencies, so that memory stays bounded.
  static constexpr std::size_t kMaxLabelBytes = 1024;
  static constexpr std::size_t kMaxArrows = 64;

  explicit Trace(std::size_t capacity) : capacity_(capacity) {}

  /// The device's clock and the host's agree only within a bound, so the times are put in order.
  void add(TraceEvent&& event);

  /// Takes constant time on average.
  [[nodiscard]] std::optional<TaskTimes> find(TaskKey key) const;

  /// The file appears whole, or Error is thrown.
  TraceSummary write(const std::string& path, const std::string& device_name) const;

 private:
  [[nodiscard]] const TraceEvent& event_at(std::size_t serial) const {
    return events_[serial % capacity_];
  }

  const std::size_t capacity_;

  mutable std::mutex mutex_;
  std::vector<TraceEvent> events_;  // Grows to capacity_, and is then a ring.
  std::size_t dropped_ = 0;         // Also the serial number of the oldest event that is kept.
  std::size_t dropped_arrows_ = 0;

  // Serial numbers of the events before indexed_. find() fills it in, which keeps add() cheap.
  mutable std::unordered_map<TaskKey, std::size_t, TaskKeyHash> index_;
  mutable std::size_t indexed_ = 0;
};

}  // namespace ringlane::detail

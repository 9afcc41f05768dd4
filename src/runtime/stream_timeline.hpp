// What the runtime knows about the tasks in one of a queue's streams.
#pragma once

#include <array>
#include <boost/container/deque.hpp>

#include "runtime/stream.hpp"
#include "runtime/timeline.hpp"
#include "runtime/trace.hpp"

namespace ringlane::detail {

/// What a queue shares with its streams, which may outlive it.
struct QueueIdentity {
  QueueIdentity(u64 number, const std::string& given_name, bool in_order, bool is_internal);

  /// "task 'saxpy' (label) on queue 'main'".
  [[nodiscard]] std::string title(std::string_view task, std::string_view label) const;

  const u64 id;
  const Name name;
  const bool ordered;
  FailureLog failures;
};

/// Thread-safe, unless a function says that it needs the stream's lock.
class StreamTimeline final : public Timeline, private StreamObserver {
 public:
  /// A task that has a label or takes times.
  struct Note {
    u64 first = 0;  ///< The value of its main command.
    u64 last = 0;
    TaskKey key{};
    const Name* name = nullptr;
    const char* path = nullptr;
    std::int64_t submitted_ns = 0;
    std::string label{};
    std::vector<TaskKey> after{};
  };

  StreamTimeline(std::shared_ptr<DeviceState> owner, std::shared_ptr<QueueIdentity> identity,
                 const StreamOptions& stream_options);

  [[nodiscard]] Stream& stream() const { return *stream_; }
  [[nodiscard]] Timepoint at(u64 value) { return {shared_from_this(), value}; }
  [[nodiscard]] Timepoint tail() { return at(stream_->tail()); }
  /// How many commands are not known to have ended.
  [[nodiscard]] u64 backlog() const {
    const u64 completed = stream_->completed();
    return std::max(stream_->tail(), completed) - completed;
  }

  bool poll(u64 value) override;
  [[nodiscard]] FailurePtr failure(u64 value) const override;
  [[nodiscard]] std::string title(u64 value) const override;

  // Adding tasks. These need the stream's lock.

  /// Call it before a task's first command.
  void begin_task() {
    if (failing_.load(std::memory_order_relaxed)) [[unlikely]] {
      recover_if_reported();
    }
  }
  /// Call it after a task's last command.
  void end_task(const Name* name) {
    const u64 value = stream_->tail();
    recent_[value % recent_.size()].store(name, std::memory_order_relaxed);
  }
  void add_note(Note&& note);

  /// Makes later commands wait for `event`, which stands for `point` of another stream.
  void follow(const Timepoint& point, const std::shared_ptr<void>& event);
  /// Whether later commands are known to come after `point`, which is on a stream.
  [[nodiscard]] bool follows(const Timepoint& point) const;

  void retire();
  [[nodiscard]] bool is_retired() const { return retired_.load(std::memory_order_acquire); }

  // Failures, which happen only where commands run on host threads.

  /// Fails the task unless it has started. Returns whether it did.
  bool cancel(u64 value, const std::exception_ptr& error);
  /// Of an ordered queue: the last failure in the stream.
  [[nodiscard]] FailurePtr last_failure() const;

  /// Moves the times of the tasks that have ended into the device's trace. Returns whether any are
  /// left to collect.
  bool collect_times();
  /// One line for each of the first `most` tasks that have not ended.
  [[nodiscard]] std::vector<std::string> describe_unfinished(std::size_t most) const;

  const std::shared_ptr<QueueIdentity> queue;
  const StreamOptions options;

 private:
  // A standard deque would allocate for every fourth.
  using Notes =
      boost::container::deque<Note, void,
                              boost::container::deque_options_t<boost::container::block_size<128>>>;

  struct FailedRange {
    u64 last;
    FailurePtr failure;
  };

  bool begin(u64 value) override;
  void fail(u64 value, const std::exception_ptr& error) override;
  void advance(u64 value) override;
  std::shared_ptr<void> share() override { return shared_from_this(); }

  void add_failure(u64 value, const std::exception_ptr& error);
  void recover_if_reported();
  void watch_for_fault(u64 value);

  const std::unique_ptr<Stream> stream_;
  const u64 id_;
  std::atomic<bool> retired_{false};
  std::array<std::atomic<const Name*>, 64> recent_{};                // By value. Only for messages.
  boost::container::small_vector<std::pair<u64, u64>, 4> followed_;  // Streams' ids and values.

  // A value that has been polled without success since that time. Both are only hints.
  std::atomic<u64> stalled_value_{0};
  std::atomic<std::int64_t> stalled_ns_{0};

  mutable SpinLock notes_lock_;
  Notes notes_;
  std::mutex collecting_;
  std::vector<CommandTimes> times_;  // Taken from the stream, and not yet matched with a note.

  // The thread that runs commands stores `started_` and then loads `troubled_`, and cancel() does
  // the opposite, all sequentially. So one of them sees the other, and they meet under the lock.
  alignas(64) std::atomic<u64> started_{0};
  alignas(64) std::atomic<bool> troubled_{false};
  std::atomic<bool> failing_{false};  // The last range has no end yet.
  mutable std::mutex failures_mutex_;
  std::map<u64, FailedRange> failures_;  // By their first value.
};

/// `point` must be on a stream.
inline StreamTimeline& stream_of(const Timepoint& point) {
  return static_cast<StreamTimeline&>(*point.timeline);
}

}  // namespace ringlane::detail

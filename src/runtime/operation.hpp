// A task that is more than a command appended to a stream.
#pragma once

#include <list>

#include "runtime/work.hpp"

namespace ringlane::detail {

class QueueState;

/// Its timeline reaches kSettled once it has ended, has failed, or is wholly a stream's. Unless a
/// member says otherwise, its queue's lock guards it.
class Operation final : public Timeline {
 public:
  static constexpr u64 kSettled = 1;

  enum class State : u8 {
    held,     ///< It waits for its turn, its dependencies or its conditions.
    running,  ///< On the host, or in a stream with something left for the host to do.
    settled,
  };

  Operation(std::shared_ptr<DeviceState> owner, std::shared_ptr<QueueState> owner_queue,
            std::shared_ptr<const QueueIdentity> identity)
      : Timeline(Kind::operation, std::move(owner), &word_value_),
        queue(std::move(owner_queue)),
        identity_(std::move(identity)) {}

  [[nodiscard]] Timepoint end() { return {shared_from_this(), kSettled}; }

  /// Any thread, once it is settled. Empty unless a stream has the task.
  [[nodiscard]] const Timepoint& place() const { return place_; }

  bool poll(u64 value) override;
  [[nodiscard]] FailurePtr failure(u64 /*value*/) const override { return failure_; }
  [[nodiscard]] std::string title(u64 /*value*/) const override {
    return identity_->title(**name, submission.label);
  }

  /// Gives it a place in a stream, a failure, or neither, and wakes those who wait for that.
  void settle(Timepoint place, FailurePtr failure, Wakeups& wakeups);
  /// Lets go of its work and its dependencies. It is settled, and no lock is held.
  void release();

  // Set before it is shared, and then constant.
  const std::shared_ptr<QueueState> queue;
  const Name* name = nullptr;
  std::int64_t submitted_ns = 0;
  TaskKey key;
  bool is_traced = false;

  Submission submission;
  State state = State::held;
  std::list<OperationPtr>::iterator in_queue;
  std::vector<TaskKey> traced_dependencies;

  bool has_turn = false;  ///< In an ordered queue: those before it are settled.
  bool is_late = false;   ///< Its submitter has returned, and may have given CUDA other work since.

  // How far examine() has come.
  std::size_t settled_dependencies = 0;
  std::size_t cleared_dependencies = 0;
  std::size_t met_conditions = 0;
  /// Tasks in this device's streams that its own stream will wait for.
  boost::container::small_vector<Timepoint, 2> stream_waits;

  /// While it runs: its commands, or the last step of its graph's round.
  Timepoint running_part;
  std::int64_t started_ns = 0;

  // The lock of the signal that it waits on guards these. It is woken after they are written.
  std::optional<SignalState::Subscribers::iterator> subscription;
  bool condition_was_met = false;

 private:
  const std::shared_ptr<const QueueIdentity> identity_;
  u64 word_value_ = 0;  // Atomic. Storing it releases the two below.
  Timepoint place_;
  FailurePtr failure_;
};

/// What a trace knows the task by.
TaskKey key_of(const Timepoint& task);

}  // namespace ringlane::detail

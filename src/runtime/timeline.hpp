// A task is a timeline and a value, however it runs.
//
// Most tasks go straight to a stream, and are only a value on its timeline. One that has options,
// or needs the host, is an Operation: a timeline of its own, which reaches 1 when the task has
// ended or has been handed to a stream.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "base/integers.hpp"
#include "runtime/failure.hpp"

namespace ringlane::detail {

struct DeviceState;
class Operation;
class Timeline;
using OperationPtr = std::shared_ptr<Operation>;

/// What has become possible while locks were held. Declare it before taking them: its destructor
/// does the work, in a loop, so a long chain of dependencies needs no deep stack.
class Wakeups {
 public:
  Wakeups() = default;
  Wakeups(const Wakeups&) = delete;
  Wakeups& operator=(const Wakeups&) = delete;
  ~Wakeups();

  /// What the operation was blocked on has changed.
  void resume(OperationPtr operation) { resumed_.push_back(std::move(operation)); }
  void defer(std::function<void(Wakeups&)> action) { actions_.push_back(std::move(action)); }
  /// The operation has no more use for its work, whose destructors may run users' code.
  void discard(OperationPtr operation) { discarded_.push_back(std::move(operation)); }

  [[nodiscard]] bool has_resumed() const { return !resumed_.empty(); }
  /// Takes the operations that were to be resumed.
  using Operations = boost::container::small_vector<OperationPtr, 2>;
  Operations take_resumed() { return std::exchange(resumed_, {}); }

 private:
  Operations resumed_;
  Operations discarded_;
  std::vector<std::function<void(Wakeups&)>> actions_;
};

/// An empty one has already succeeded.
struct Timepoint {
  std::shared_ptr<Timeline> timeline;
  u64 value = 0;

  /// For an operation that was handed to a stream, its place there. Otherwise itself.
  [[nodiscard]] const Timepoint& resolved() const;
  /// Whether the task has ended and the device is past it. Asks nothing of the device.
  [[nodiscard]] bool is_over() const;
  /// The same, but first makes sure that the answer will become true.
  [[nodiscard]] bool poll() const;
  /// A task in a stream can be known to fail before the device is past it.
  [[nodiscard]] FailurePtr failure() const;
  /// The operation, while the host still holds or runs it.
  [[nodiscard]] Operation* unsettled() const;

  friend bool operator==(const Timepoint&, const Timepoint&) = default;
};

/// A value that only grows, and the operations that wait for it to. Thread-safe.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  enum class Kind : u8 {
    stream,
    operation,
    recording,  ///< Of Queue::record. Its values are a graph's nodes, and it reaches none.
  };

  Timeline(Kind timeline_kind, std::shared_ptr<DeviceState> owner, const u64* word)
      : kind(timeline_kind), device(std::move(owner)), word_(word) {}
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  virtual ~Timeline() = default;

  [[nodiscard]] const u64* word() const { return word_; }
  [[nodiscard]] bool has_reached(u64 value) const {
    return abi::load<Order::acquire>(word_) >= value;
  }

  /// As Stream::poll.
  virtual bool poll(u64 /*value*/) { return false; }
  [[nodiscard]] virtual FailurePtr failure(u64 /*value*/) const { return nullptr; }
  /// "task 'saxpy' (label) on queue 'main'".
  [[nodiscard]] virtual std::string title(u64 value) const = 0;

  /// Returns false, and does nothing, if the value has been reached.
  bool subscribe(u64 value, const OperationPtr& operation);
  /// Wakes the subscribers of values up to `value`. Whoever sees the word grow calls it.
  void wake(u64 value, Wakeups& wakeups);
  /// kNoSubscriber if there is none.
  [[nodiscard]] u64 least_subscribed() const { return least_subscribed_.load(); }
  static constexpr u64 kNoSubscriber = ~u64{0};

  const Kind kind;
  const std::shared_ptr<DeviceState> device;

 protected:
  const u64* word_;

 private:
  SpinLock subscribers_lock_;
  std::multimap<u64, OperationPtr> subscribers_;
  // Written under the lock. Sequential, like a host thread's store to the word: either that thread
  // sees the subscriber, or the subscriber sees the word.
  std::atomic<u64> least_subscribed_{kNoSubscriber};
};

enum class Until : u8 { over, over_or_failed };

/// Returns false if `backoff` ran out first.
bool await(const Timepoint& point, Backoff& backoff, Until until = Until::over);

}  // namespace ringlane::detail

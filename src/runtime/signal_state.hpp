// What stands behind a Signal.
#pragma once

#include <map>
#include <optional>
#include <ringlane/device/signal_port.hpp>

#include "runtime/block_pool.hpp"
#include "runtime/reclaimer.hpp"

namespace ringlane::detail {

struct SignalWait;

/// Thread-safe.
class SignalState : public Resource, public std::enable_shared_from_this<SignalState> {
 public:
  /// By the least value that can meet their condition.
  using Subscribers = std::multimap<u64, std::pair<OperationPtr, const SignalWait*>>;

  using Resource::Resource;
  ~SignalState() override;

  /// With every change by a task that has ended.
  [[nodiscard]] u64 value() const;
  /// Without first acting on the device's messages.
  [[nodiscard]] u64 peek() const;

  /// A change by the host.
  void apply(abi::Request request, u64 operand, Wakeups& wakeups);
  /// Changes a word whose home is the host, and wakes only the threads that wait.
  void modify(abi::Request request, u64 operand);

  /// With null, the signal has failed no longer.
  void set_failure(const std::exception_ptr& error, Wakeups& wakeups);
  [[nodiscard]] std::exception_ptr failure() const;

  /// Returns false, and does nothing, if the condition holds or the signal has failed. The
  /// operation owns `wait`.
  bool subscribe(const SignalWait& wait, const OperationPtr& operation);
  void unsubscribe(Operation& operation);
  /// Wakes the subscribers whose conditions hold. Returns whether any are left.
  bool wake(Wakeups& wakeups);

  /// A task in a stream may change the signal until `end`.
  void add_writer(const Timepoint& end);
  [[nodiscard]] bool has_writers();
  /// Whether one of them is a kernel that may be waiting for the host.
  [[nodiscard]] bool has_waiting_writer() const;
  /// Hurries them along, and notices if their device is lost.
  void poll_writers();
  /// Whether a change can come with no call of wake(), so that subscribers need it polled.
  [[nodiscard]] bool changes_silently() { return is_external || (!port.outbox && has_writers()); }

  std::string name;
  u64* host_word = nullptr;  ///< The value or its mirror. Null for a watched word of the device's.
  bool host_is_home = true;
  bool is_external = false;  ///< Hardware or another process may write it.
  abi::SignalPort port{};
  Block device_block;  ///< Starts with a copy of `port`.
  Block host_block;
  std::shared_ptr<const void> keeper;

 private:
  mutable std::mutex mutex_;
  Subscribers subscribers_;
  std::vector<Timepoint> writers_;  // The last of each stream.
  std::exception_ptr failure_;
  // Sequential, like every change by the host: the writer sees the flag, or the subscriber the
  // word.
  std::atomic<bool> has_subscribers_{false};
  std::atomic<bool> failed_{false};
};

/// A Condition and an Update that do not keep the device open.
struct SignalWait {
  std::shared_ptr<SignalState> signal;
  abi::Until until;
  u64 value;

  [[nodiscard]] bool holds() const { return abi::holds(signal->value(), until, value); }
  /// "signal 'ready' to be at least 3, and it is 2".
  [[nodiscard]] std::string describe() const;
};

struct SignalUpdate {
  std::shared_ptr<SignalState> signal;
  abi::Request request;
  u64 value;
};

SignalWait wait_of(const Condition& condition);
SignalUpdate update_of(const Update& update);

}  // namespace ringlane::detail

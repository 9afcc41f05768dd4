#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "hsa/signal.hpp"
#include "hsa/waiting.hpp"

namespace ringlane::hsa {

/// Calls functions when signals meet conditions, one at a time, on a thread that starts with the
/// first and sleeps in between. Thread-safe. The functions may call it, and must not throw.
class Watcher : public std::enable_shared_from_this<Watcher> {
 public:
  /// Is given the value seen, and returns whether to go on watching.
  using Handler = std::function<bool(hsa_signal_value_t)>;

  void watch(SignalPtr signal, hsa_signal_condition_t condition, hsa_signal_value_t value,
             Handler handler);
  /// Calls `action` once each of `signals` has been seen at 0.
  void after_zeros(std::vector<SignalPtr> signals, std::function<void()> action);
  /// Drops what has not been called.
  void stop() { thread_.stop(); }

 private:
  struct Watch {
    SignalPtr signal;
    hsa_signal_condition_t condition;
    hsa_signal_value_t value;
    Handler handler;
  };

  void run();
  bool has_work();
  bool goes_on(const Watch& watch) const;

  std::mutex mutex_;  // Guards arrivals_. Whoever adds one announces thread_.
  std::vector<Watch> arrivals_;
  std::vector<Watch> watches_;  // The thread's own.
  CallbackThread thread_;
};

}  // namespace ringlane::hsa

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

  /// `name` is the thread's, and must be a literal.
  explicit Watcher(std::string_view name) : name_(name) {}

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
  bool keep_watching(const Watch& watch) const;

  std::string_view name_;
  std::mutex mutex_;  // Guards added_. Whoever adds one notifies thread_.
  std::vector<Watch> added_;
  std::vector<Watch> watches_;  // The thread's own.
  CallbackThread thread_;
};

}  // namespace ringlane::hsa

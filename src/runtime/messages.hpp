// The host's end of abi::Outbox, through which a GPU changes the signals whose home is the host.
#pragma once

#include <mutex>

#include "base/service_thread.hpp"
#include "runtime/block_pool.hpp"
#include "runtime/timeline.hpp"

namespace ringlane::detail {

/// A message's subject is the address of a SignalState. Thread-safe.
class Messages {
 public:
  explicit Messages(DeviceState& device) : device_(device) {}

  /// In device memory. The first call makes it.
  abi::Outbox* outbox();

  /// Applies the changes that have arrived. Never calls the driver, and takes no queue's lock: the
  /// signals' subscribers are left to Progress. Returns whether there were any.
  bool drain();

  /// Messages may come until `end`. Meanwhile a thread of its own drains them now and then, since a
  /// kernel can wait for that while every other thread is blocked in the driver.
  void expect(const Timepoint& end);
  /// The tasks that may still send some.
  [[nodiscard]] std::vector<Timepoint> senders();
  [[nodiscard]] bool is_expecting() const { return expecting_.load(); }

  void stop();

 private:
  void serve();

  DeviceState& device_;
  std::once_flag made_;
  Block outbox_;
  Block applied_;
  Block block_;
  std::atomic<abi::Message*> messages_{nullptr};  // Stored once, after the three above.
  SpinLock draining_;

  std::mutex mutex_;
  std::vector<Timepoint> senders_;  // The last of each stream.
  std::atomic<bool> expecting_{false};
  ServiceThread thread_{"messages", [this] { serve(); }};
};

}  // namespace ringlane::detail

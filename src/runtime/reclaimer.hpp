// Keeping buffers, programs and signals until the tasks that use them have ended.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/stream_timeline.hpp"

namespace ringlane::detail {

/// Something that tasks use. A task in a stream holds no reference to it; the resource remembers
/// the task instead. Thread-safe.
class Resource {
 public:
  explicit Resource(std::shared_ptr<DeviceState> device) : device_(std::move(device)) {}
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  [[nodiscard]] DeviceState& device() const { return *device_; }

  /// The stream's last command uses it. Needs the stream's lock.
  void add_use(StreamTimeline& stream) const {
    for (StreamUse& use : stream_uses_) {
      if (use.stream.load(std::memory_order_relaxed) == &stream) {
        use.value.store(stream.stream().tail(), std::memory_order_relaxed);
        return;
      }
    }
    add_first_use(stream);
  }
  void add_use(Timepoint task) const;

  /// The uses that are not known to be over.
  [[nodiscard]] std::vector<Timepoint> uses() const;

  /// The end of a stream that has used it and is idle, if there is one.
  [[nodiscard]] Timepoint idle_stream_tail() const;

  /// Its address has been given out, so any task from now on may use it. Returns true only once.
  bool expose() const {
    std::int64_t never = kNever;
    return !is_exposed() && exposed_ns_.compare_exchange_strong(never, now_ns());
  }
  [[nodiscard]] bool is_exposed() const {
    return exposed_ns_.load(std::memory_order_relaxed) != kNever;
  }

  /// What it is a part of, and what remembers its uses: a variable's program. Set before any use.
  const Resource* whole = nullptr;

 private:
  friend class Reclaimer;
  friend void reclaim(Resource* resource);

  /// Only the holder of the stream's lock writes `value`. Relaxed: a reader that must see a use is
  /// ordered after its submission by other means.
  struct StreamUse {
    std::atomic<StreamTimeline*> stream{nullptr};
    std::atomic<u64> value{0};
    std::shared_ptr<Timeline> owner;
  };

  void add_first_use(StreamTimeline& stream) const;

  std::shared_ptr<DeviceState> device_;
  mutable std::array<StreamUse, 4> stream_uses_;
  mutable SpinLock lock_;  // Guards other_uses_, and giving a StreamUse to another stream.
  mutable std::vector<Timepoint> other_uses_;
  mutable std::atomic<std::int64_t> exposed_ns_{kNever};
};

/// Deletes the resource once the tasks that may use it have ended.
void reclaim(Resource* resource);

template <class T, class... Args>
std::shared_ptr<T> make_resource(Args&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Args>(arguments)...), reclaim);
}

/// Keeps the resources that nobody refers to while tasks still use them. Thread-safe.
class Reclaimer {
 public:
  /// Returns whether the resource had to be kept.
  bool add(std::unique_ptr<Resource> resource);
  /// Deletes those whose tasks have ended, after any other sweep. Returns whether any remain.
  bool sweep();
  /// A kernel may run for ever, so from now on nothing is deleted.
  void keep_everything() { keeps_everything_.store(true); }

 private:
  struct Deferred {
    std::unique_ptr<Resource> resource;
    std::vector<Timepoint> uses;
    /// Unless kNever, the tasks that may have got its address are still to be added to `uses`. That
    /// takes the queues' locks, which whoever dropped it may have held.
    std::int64_t exposed_until_ns;
  };

  std::atomic<bool> keeps_everything_{false};
  std::recursive_mutex sweep_mutex_;  // Held while resources are deleted, which `mutex_` cannot be.
  std::mutex mutex_;
  std::vector<Deferred> deferred_;
};

}  // namespace ringlane::detail

#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/ring.hpp"

namespace ringlane::detail {

struct DeviceState;

/// Something that tasks use. The fast path takes no reference to it, but leaves its queue's mark.
class Resource {
 public:
  explicit Resource(std::shared_ptr<DeviceState> device) : device_(std::move(device)) {}
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  [[nodiscard]] DeviceState& device() const { return *device_; }

  /// Relaxed: dropping the last reference orders this before the burial.
  void mark(u64 queue_bit) const {
    if ((users_.load(std::memory_order_relaxed) & queue_bit) != queue_bit) {
      users_.fetch_or(queue_bit, std::memory_order_relaxed);
    }
  }
  /// Its address has been given out, so any task may use it.
  void expose() const { mark(kAnyone); }

 private:
  friend class Graveyard;
  friend void bury(Resource* resource);

  static constexpr u64 kAnyone = ~u64{0};

  std::shared_ptr<DeviceState> device_;
  mutable std::atomic<u64> users_{0};
};

/// Deletes the resource once the tasks that may use it have ended.
void bury(Resource* resource);

template <class T, class... Args>
std::shared_ptr<T> make_resource(Args&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Args>(arguments)...), bury);
}

/// Keeps resources that nobody refers to until the tasks submitted before then have ended.
/// Thread-safe, and takes no lock of the engine's.
class Graveyard {
 public:
  /// Records are numbered in order; all before `oldest` have retired.
  struct Serials {
    std::atomic<u64> next{1};
    std::atomic<u64> oldest{1};
  };

  /// Returns the mark of the ring's queue. Queues share marks when there are many.
  u64 enrol(const std::shared_ptr<Ring>& ring);
  /// Once the ring is drained.
  void strike(const Ring& ring);

  /// Returns whether it had to be kept.
  bool bury(std::unique_ptr<Resource> resource);
  /// Returns once what can go is gone, whichever thread deletes it: whether anything is left.
  bool sweep();
  /// No task will run any more: from now on, everything goes at once.
  void close();

  Serials serials;

 private:
  struct Enrolled {
    std::shared_ptr<Ring> ring;
    u64 bit;
  };
  struct Grave {
    std::unique_ptr<Resource> resource;
    std::vector<std::pair<std::shared_ptr<Ring>, u64>> tails;
    u64 serial;
  };

  bool is_due(Grave& grave) const;

  std::mutex sweep_mutex_;  // Held while graves are deleted, which `mutex_` cannot be.
  std::mutex mutex_;
  std::vector<Enrolled> rings_;
  u64 enrolled_ = 0;
  std::vector<Grave> graves_;
  bool closed_ = false;
};

}  // namespace ringlane::detail

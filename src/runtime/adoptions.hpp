// The kernels behind an application's own `__global__` functions.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "runtime/resources.hpp"

namespace ringlane::detail {

/// Thread-safe.
class Adoptions {
 public:
  explicit Adoptions(DeviceState& device) : device_(device) {}

  /// The kernel lasts until clear(). Takes no lock once the function is known. Throws Error.
  const Kernel& kernel_for(const GlobalFunction& function);

  /// For a device that is closing.
  void clear() { adoptions_.clear(); }

 private:
  struct Adoption {
    const void* address;
    const Adoption* next;  // In its bucket.
    const Module* module;
    Kernel kernel;
  };

  std::atomic<const Adoption*>& bucket_of(const void* address);
  const Adoption* find(const void* address);

  DeviceState& device_;
  // Lists that only grow, at the head, under mutex_. That store releases the adoption to find().
  std::array<std::atomic<const Adoption*>, 1024> buckets_{};
  std::mutex mutex_;
  std::deque<Adoption> adoptions_;
};

}  // namespace ringlane::detail

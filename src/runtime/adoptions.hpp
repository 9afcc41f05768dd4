// The kernels behind an application's own `__global__` functions.
//
// A function's first task loads it, for the launch path. Its first task that is small enough has a
// thread adapt it, together with the others that are waiting by then, while its tasks go on being
// launched. So the executor is linked once for many kernels, and no task waits for that.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/resources.hpp"

namespace ringlane::detail {

/// Thread-safe.
class Adoptions {
 public:
  explicit Adoptions(DeviceState& device) : device_(device) {}

  /// The kernel to submit now, which lasts until close(). Takes no lock once the function is known
  /// and adapted. With `final`, or for Path::resident, waits until it is adapted. Throws Error.
  const Kernel& kernel_for(const GlobalFunction& function, const Launch& launch, bool final);

  /// Drops the kernels once the batch that is being adapted is done. With a `runaway` kernel it may
  /// never be, so all is left as it is.
  void close(bool runaway);

 private:
  enum class Stage : u8 { unasked, waiting, settled };

  struct Adoption {
    const void* address = nullptr;
    Adoption* next = nullptr;  // In its bucket.
    std::shared_ptr<const std::atomic<bool>> unloaded;
    Kernel launched;
    Kernel settled;
    // Written under mutex_. Storing `settled` releases the kernel of that name to kernel_for().
    std::atomic<Stage> stage = Stage::unasked;
  };

  std::atomic<Adoption*>& bucket_of(const void* address);
  Adoption* find(const void* address);
  Adoption& adopt(const GlobalFunction& function);
  bool ask(Adoption& adoption, bool wait);
  void run();
  std::vector<Kernel> adapt(const std::vector<Adoption*>& batch);

  DeviceState& device_;
  // Lists that only grow, at the head, under mutex_. That store releases the adoption to find().
  std::array<std::atomic<Adoption*>, 1024> buckets_{};

  std::mutex adopting_;  // Held while a function is loaded, and taken before mutex_.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Adoption> adoptions_;
  std::deque<Adoption*> waiting_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace ringlane::detail

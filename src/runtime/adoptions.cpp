#include "runtime/adoptions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <shared_mutex>

#include "base/thread.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

/// A larger batch saves links, but keeps its first kernel, and whoever closes the device, waiting.
constexpr std::size_t kMaxBatch = 64;
/// Time for the other kernels of an application's first step to join the batch.
constexpr std::chrono::milliseconds kGathering{2};

/// A submitter is several times quicker than launches are. Left to run ahead, it would commit a
/// whole program to the launch path before the first link was done. So beyond this many tasks,
constexpr u64 kMaxTasksAhead = 256;
/// it waits for less time than they take. No longer, as the link may be waiting for its next task.
constexpr std::chrono::microseconds kPace{200};

/// exit() tears the driver down, so it must first wait for the batches that are in the driver.
class ExitGate {
 public:
  /// The first call must come after the driver has started: handlers run last to first.
  static ExitGate& get() {
    static ExitGate* const gate = [] {
      std::atexit([] { get().close(); });
      return new ExitGate;
    }();
    return *gate;
  }

  /// Not owned if the process is exiting.
  std::shared_lock<std::shared_timed_mutex> enter() { return {mutex_, std::try_to_lock}; }

 private:
  // Several times what a batch takes to compile. It is bounded for the sake of a runaway kernel.
  static constexpr std::chrono::seconds kPatience{10};

  void close() { static_cast<void>(mutex_.try_lock_for(kPatience)); }

  std::shared_timed_mutex mutex_;
};

/// It does not keep the device open.
Kernel only_kernel(DeviceState& device, std::unique_ptr<Module> module) {
  const std::shared_ptr<ProgramState> program = make_program(device, std::move(module));
  Kernel kernel;
  Access::pointer(kernel) = program->kernels.front().share();
  return kernel;
}

}  // namespace

const Kernel& Adoptions::kernel_for(const GlobalFunction& function, const Launch& launch,
                                    bool final) {
  Adoption* const known = find(function.address);
  Adoption& adoption = known != nullptr ? *known : adopt(function);
  if (adoption.stage.load(std::memory_order_acquire) == Stage::settled) [[likely]] {
    return adoption.settled;
  }
  if (!would_run_resident(*Access::pointer(adoption.launched), launch)) {
    return adoption.launched;
  }
  return ask(adoption, final || launch.path == Path::resident) ? adoption.settled
                                                               : adoption.launched;
}

std::atomic<Adoptions::Adoption*>& Adoptions::bucket_of(const void* address) {
  constexpr u64 kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  return buckets_[(std::bit_cast<u64>(address) * kGoldenRatio >> 32U) % buckets_.size()];
}

Adoptions::Adoption* Adoptions::find(const void* address) {
  Adoption* adoption = bucket_of(address).load(std::memory_order_acquire);
  while (adoption != nullptr && adoption->address != address) {
    adoption = adoption->next;
  }
  // Another library may have been loaded at the same address.
  const bool stale = adoption != nullptr && adoption->unloaded &&
                     adoption->unloaded->load(std::memory_order_relaxed);
  return stale ? nullptr : adoption;
}

Adoptions::Adoption& Adoptions::adopt(const GlobalFunction& function) {
  Adopter* const adopter = device_.backend->adopter();
  if (adopter == nullptr) {
    throw Error(ErrorCode::unsupported,
                fmt::format("{} cannot run a __global__ function that nvcc built; open a CUDA "
                            "device, or compile the kernel's source with Device::compile",
                            device_.info.id));
  }
  const std::scoped_lock turn(adopting_);
  if (Adoption* const known = find(function.address)) {
    return *known;
  }
  Adopted adopted = adopter->adopt(function);
  const Kernel kernel = only_kernel(device_, std::move(adopted.module));

  const std::scoped_lock lock(mutex_);
  std::atomic<Adoption*>& bucket = bucket_of(function.address);
  Adoption& adoption = adoptions_.emplace_back();
  adoption.address = function.address;
  adoption.next = bucket.load(std::memory_order_relaxed);
  adoption.unloaded = std::move(adopted.unloaded);
  adoption.launched = kernel;
  if (!adopted.adaptable) {
    adoption.settled = kernel;
    adoption.stage = Stage::settled;
  }
  bucket.store(&adoption, std::memory_order_release);
  return adoption;
}

/// Returns whether it is settled.
bool Adoptions::ask(Adoption& adoption, bool wait) {
  std::unique_lock lock(mutex_);
  if (!thread_.joinable()) {
    ExitGate::get();
    thread_ = start_thread("adapting kernels", [this] { run(); });
  }
  if (adoption.stage == Stage::unasked) {
    waiting_.push_back(&adoption);
    adoption.stage = Stage::waiting;
    changed_.notify_all();
  }
  const auto settled = [&] { return adoption.stage == Stage::settled; };
  const u64 oldest = device_.graveyard.serials.oldest.load();
  if (wait) {
    changed_.wait(lock, settled);
  } else if (device_.graveyard.serials.next.load() > oldest + kMaxTasksAhead) {
    changed_.wait_for(lock, kPace, settled);
  }
  return settled();
}

void Adoptions::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (changed_.wait_for(lock, kGathering, [&] { return closing_; })) {
      return;
    }
    const auto end = waiting_.begin() + std::min(waiting_.size(), kMaxBatch);
    const std::vector<Adoption*> batch(waiting_.begin(), end);
    waiting_.erase(waiting_.begin(), end);
    lock.unlock();
    const std::vector<Kernel> kernels = adapt(batch);
    lock.lock();
    for (std::size_t index = 0; index < batch.size(); ++index) {
      batch[index]->settled = kernels[index];
      batch[index]->stage.store(Stage::settled, std::memory_order_release);
    }
    changed_.notify_all();
  }
}

std::vector<Kernel> Adoptions::adapt(const std::vector<Adoption*>& batch) {
  std::vector<Kernel> kernels;
  std::vector<const Module*> modules;
  for (const Adoption* adoption : batch) {
    kernels.push_back(adoption->launched);
    modules.push_back(Access::pointer(adoption->launched)->program->module.get());
  }
  try {
    if (const auto inside = ExitGate::get().enter()) {
      auto adapted = device_.backend->adopter()->adapt(modules);
      std::ranges::transform(adapted, kernels.begin(),
                             [&](auto& module) { return only_kernel(device_, std::move(module)); });
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The device is lost, which its tasks report, or memory has run out. They stay launched.
  }
  return kernels;
}

void Adoptions::close(bool runaway) {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (runaway) {
    return;
  }
  if (thread_.joinable()) {
    thread_.join();
  }
  adoptions_.clear();
}

}  // namespace ringlane::detail

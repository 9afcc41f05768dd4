#include "backends/cuda/keeper.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "base/thread.hpp"

namespace ringlane::cuda {
namespace {

// Another thread's cudaFree or cudaDeviceSynchronize waits for the leases launched before it.
constexpr std::chrono::nanoseconds kLeaseLength = std::chrono::milliseconds{1};
// Changing leases stops tasks for some 15 us. With these, it is under half a per cent of the time.
constexpr std::chrono::nanoseconds kWarmLeaseLength = std::chrono::milliseconds{4};
// One running and one queued: the gap between them is then 2 us, rather than a launch's 11.
constexpr std::uint64_t kLeasesAhead = 2;
// Recalled leases end at once, unless a long task holds one open; then they must not pile up.
constexpr std::uint64_t kMaxLeasesInFlight = 2 * kLeasesAhead;
// Leaves most of the running lease for a late wake-up.
constexpr std::chrono::nanoseconds kLookInterval = kLeaseLength / 4;

}  // namespace

Keeper::Keeper(const Gpu& gpu, const LeaseOptions& options, Transfers& transfers)
    : context_(gpu.context),
      options_(options),
      scratch_(gpu, kScratchBytes, Memory::device),
      words_(gpu, sizeof(Words), Memory::host),
      stream_(gpu, gpu.top_priority) {
  *words_.as<Words>() = {};
  transfers.fill(scratch_.as<void>(), kScratchBytes, std::array{std::byte{0}});
  thread_ = start_thread("the executor's leases", [this] { run(); });
  traffic::add(*this);
}

Keeper::~Keeper() {
  traffic::remove(*this);
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    recall();
  }
  changed_.notify_one();
  thread_.join();
}

void Keeper::attach(void* state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
}

void Keeper::install(std::unique_ptr<Code> code, CUfunction executor, const Standstill& /*proof*/) {
  const std::lock_guard lock(mutex_);
  code_.swap(code);
  executor_ = executor;
}

void Keeper::resume() {
  std::unique_lock lock(mutex_);
  awake_ = true;
  // Waking the thread takes several times as long as a launch.
  if (can_launch()) {
    launch_one(lock);
  }
  lock.unlock();
  changed_.notify_one();
}

void Keeper::park() {
  const std::lock_guard lock(mutex_);
  awake_ = false;
  recall();
}

void Keeper::keep_warm(bool wanted) {
  const std::lock_guard lock(mutex_);
  warm_ = wanted;
}

void Keeper::await_launch() {
  std::unique_lock lock(mutex_);
  while (launching_ || can_launch()) {
    if (launching_) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    } else {
      launch_one(lock);
    }
  }
}

bool Keeper::awake() const {
  const std::lock_guard lock(mutex_);
  return awake_ && !failure_;
}

void Keeper::pause() {
  const std::lock_guard lock(mutex_);
  paused_ = true;
  recall();
}

void Keeper::proceed() {
  const std::lock_guard lock(mutex_);
  paused_ = false;
  if (wanted()) {
    changed_.notify_one();
  }
}

bool Keeper::stopped() const {
  const std::lock_guard lock(mutex_);
  return !launching_ && (failure_ || ended() == launched_);
}

void Keeper::look_for_fault() {
  const ContextScope scope(context_);
  const CUresult result = driver().cuStreamQuery(stream_.get());
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
    abandon(describe(result));
  }
}

void Keeper::abandon(std::string cause) {
  const std::lock_guard lock(mutex_);
  if (!failure_) {
    failure_ = std::move(cause);
  }
  recall();
}

std::optional<std::string> Keeper::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::uint64_t Keeper::ended() const {
  // Only the executor writes it, as a lease ends. System scope; acquires what that lease wrote.
  return std::atomic_ref(words_.as<Words>()->ended).load(std::memory_order_acquire);
}

void Keeper::recall() {
  recalled_ = launched_;
  // Written only under mutex_. System scope; the executor polls it, and learns nothing else by it.
  std::atomic_ref(words_.as<Words>()->recall).store(recalled_, std::memory_order_relaxed);
}

std::uint64_t Keeper::leases_to_come() const { return launched_ - std::max(ended(), recalled_); }

bool Keeper::can_launch() const {
  return wanted() && !launching_ && leases_to_come() < (options_.dedicated ? 1 : kLeasesAhead) &&
         launched_ - ended() < kMaxLeasesInFlight;
}

void Keeper::launch_one(std::unique_lock<std::mutex>& lock) {
  Words& words = *words_.as<Words>();
  const std::chrono::nanoseconds length = warm_ ? kWarmLeaseLength : kLeaseLength;
  LeaseArguments arguments{
      .state = state_,
      .scratch = scratch_.as<void>(),
      .number = launched_++,
      .length_ns = options_.dedicated ? 0 : static_cast<abi::u64>(length.count()),
      .recall = &words.recall,
      .ended = &words.ended,
      .arena_bytes = options_.arena_bytes,
      .reread_packets = options_.reread_packets ? 1U : 0U};
  std::array<void*, 1> pointers{&arguments};
  CUfunction executor = executor_;
  launching_ = true;
  lock.unlock();
  {
    const ContextScope scope(context_);
    const CUresult result =
        driver().cuLaunchKernel(executor, options_.workers, 1, 1, kWorkerThreads, 1, 1,
                                options_.arena_bytes, stream_.get(), pointers.data(), nullptr);
    if (result != CUDA_SUCCESS) {
      abandon(is_fatal(result) ? describe(result)
                               : fmt::format("the executor cannot start ({})", describe(result)));
    }
  }
  lock.lock();
  launching_ = false;
}

void Keeper::run() {
  const IgnoreCaptures ignore;
  const ContextScope scope(context_);
  std::unique_lock lock(mutex_);
  while (!closing_) {
    if (can_launch()) {
      launch_one(lock);
    } else if (wanted() && (!options_.dedicated || leases_to_come() == 0)) {
      changed_.wait_for(lock, kLookInterval);
    } else {
      changed_.wait(lock);
    }
  }
}

}  // namespace ringlane::cuda

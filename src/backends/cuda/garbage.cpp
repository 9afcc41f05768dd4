#include "backends/cuda/garbage.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "backends/cuda/context.hpp"
#include "base/thread.hpp"

namespace ringlane::cuda::garbage {
namespace {

using Clock = std::chrono::steady_clock;

// Past this, streams are paused to make room.
constexpr std::size_t kMaxPileBytes = std::size_t{256} << 20U;
// Small things hold more of the driver's resources than their size says.
constexpr std::size_t kMinItemBytes = std::size_t{1} << 20U;
constexpr std::chrono::milliseconds kLookInterval{50};
// A task that arrives while an idle GPU is being tidied waits about this long at most.
constexpr std::chrono::milliseconds kIdleSlice{1};
// Enough for a run that has nothing to do to end.
constexpr std::chrono::microseconds kIdlePatience{100};
constexpr std::chrono::microseconds kMaxPatience = std::chrono::seconds{4};

struct Item {
  CUcontext context;
  std::size_t size_bytes;
  std::function<void(const Quiescence&)> dispose;
  Urgency urgency;
};

class Collector {
 public:
  Collector() {
    start_thread("free memory", [this] { run(); }).detach();
  }

  void add(Item item) {
    const std::lock_guard lock(mutex_);
    const bool first = items_.empty();
    count(item, +1);
    items_.push_back(std::move(item));
    if (first || pressing()) {
      changed_.notify_one();
    }
  }

  void forget(CUcontext context) {
    const std::lock_guard lock(mutex_);
    std::erase_if(items_, [&](const Item& item) {
      count(item, item.context == context ? -1 : 0);
      return item.context == context;
    });
  }

  /// The item that is being disposed of counts.
  [[nodiscard]] bool is_empty() const { return pile_bytes_.load() == 0; }

  bool try_dispose(std::chrono::microseconds patience, ForeignKernels foreign,
                   Clock::duration slice = Quiescence::kTimeout) {
    const std::optional<Quiescence> quiescence = Quiescence::attempt(patience, foreign);
    if (quiescence) {
      dispose(*quiescence, slice);
    }
    return quiescence.has_value();
  }

  bool try_dispose_if_idle(ForeignKernels foreign, Clock::duration slice = Quiescence::kTimeout) {
    return !is_empty() && Quiescence::is_near() && try_dispose(kIdlePatience, foreign, slice);
  }

  /// What is added meanwhile is left, so that the Quiescence ends.
  void dispose(const Quiescence& quiescence, Clock::duration slice = Quiescence::kTimeout) {
    const Clock::time_point deadline = Clock::now() + slice;
    std::unique_lock lock(mutex_);
    for (auto left = items_.size();
         left-- > 0 && !items_.empty() && !is_exiting() && Clock::now() < deadline;) {
      const Item item = std::move(items_.front());
      items_.pop_front();
      lock.unlock();
      // After a reset, its address may be another allocation's.
      if (const auto owner = Context::find(item.context); !owner || !owner->was_reset()) {
        const ContextScope scope(item.context);
        item.dispose(quiescence);
      }
      lock.lock();
      count(item, -1);
    }
  }

 private:
  void count(const Item& item, int change) {
    pile_bytes_ += change * item.size_bytes;
    urgent_items_ += item.urgency == Urgency::at_once ? change : 0;
  }

  [[nodiscard]] bool pressing() const { return urgent_items_ > 0 || pile_bytes_ >= kMaxPileBytes; }

  /// Sleeps until there is something to look at, and returns whether it is pressing.
  bool await_items() {
    const auto interval = kLookInterval * (Context::has_any_foreign_kernel() ? 10 : 1);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !items_.empty(); });
    return changed_.wait_for(lock, interval, [&] { return pressing(); });
  }

  void run() {
    auto patience = Quiescence::kFirstPatience;
    while (!is_exiting()) {
      const bool is_pressing = await_items();
      // Garbage that is urgent, old or very large is freed beside foreign kernels, as by cudaFree.
      const bool can_stay =
          urgent_items_ == 0 && patience < kMaxPatience / 4 && pile_bytes_ < 4 * kMaxPileBytes;
      if (!is_pressing) {
        while (try_dispose_if_idle(ForeignKernels::all, kIdleSlice)) {
          std::this_thread::sleep_for(kIdleSlice);
        }
      } else if (try_dispose(patience, can_stay ? ForeignKernels::all : ForeignKernels::seen)) {
        patience = Quiescence::kFirstPatience;
        std::this_thread::sleep_for(kIdleSlice);
      } else {
        // Work is held back for a fifth of the time at most, and for long only to bound the pile.
        std::this_thread::sleep_for(4 * patience);
        patience = pile_bytes_ >= kMaxPileBytes ? std::min(2 * patience, kMaxPatience)
                                                : Quiescence::kFirstPatience;
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;  // Taken from only in a Quiescence, so by one thread at a time.
  std::atomic<std::size_t> pile_bytes_{0};  // Both are written under the lock.
  std::atomic<int> urgent_items_{0};
};

// Never destroyed, so that exit has no thread to join.
Collector& collector() {
  static auto* const instance = new Collector;
  return *instance;
}

}  // namespace

void add(CUcontext context, std::size_t size_bytes, std::function<void(const Quiescence&)> dispose,
         Urgency urgency) {
  collector().add({context, std::max(size_bytes, kMinItemBytes), std::move(dispose), urgency});
}

void forget(CUcontext context) { collector().forget(context); }

void collect() {
  if (!collector().is_empty()) {
    collector().dispose(Quiescence::reach("free the memory that is no longer used"));
  }
}

void collect_if_idle() { collector().try_dispose_if_idle(ForeignKernels::seen); }

}  // namespace ringlane::cuda::garbage

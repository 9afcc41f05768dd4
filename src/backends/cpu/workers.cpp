#include "backends/cpu/workers.hpp"

#include <pthread.h>

#include <algorithm>
#include <bit>

#include "base/thread.hpp"
#include "runtime/host_pool.hpp"

namespace ringlane::cpu {
namespace {

/// Kernels that poll, and have ended no block for this long, may be waiting for work that has no
/// thread.
constexpr std::int64_t kStallNs = 2'000'000;
/// The same for blocks that are not seen to poll, as the time on a core that each has had. Most of
/// them are just long, and gain nothing from more threads.
constexpr std::int64_t kLongBlockNs = 20'000'000;
/// A block that polls says so again within this much processor time, or else it has gone on.
constexpr std::int64_t kPollReportNs = 20'000'000;
/// An extra thread ends after this long without a job.
constexpr std::int64_t kExtraIdleNs = 100'000'000;

constexpr std::uint32_t bit_of(Priority priority) { return 1U << static_cast<unsigned>(priority); }

/// For a count that only one thread writes.
void increment(std::atomic<std::uint64_t>& count) {
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

}  // namespace

void SharedJob::run() noexcept {
  if ((helpers_.fetch_add(1, std::memory_order_acquire) & kClosed) == 0) {
    help();
  }
  helpers_.fetch_sub(1, std::memory_order_release);  // Pairs with close().
}

void SharedJob::close() {
  helpers_.fetch_or(kClosed, std::memory_order_relaxed);
  for (detail::Backoff backoff(detail::Awaited::thread);
       helpers_.load(std::memory_order_acquire) != kClosed;) {
    backoff.pause();
  }
}

Workers::Workers(std::uint32_t count, bool dedicated) : count_(count), dedicated_(dedicated) {
  try {
    while (all_.size() < count) {
      add_thread(false);
    }
  } catch (...) {
    stop();
    throw;
  }
}

Workers::Activity*& Workers::own_activity() {
  static Activity unwatched;  // For threads that are not workers.
  constinit thread_local Activity* activity = &unwatched;
  return activity;
}

void Workers::add_thread(bool is_extra) {
  Thread& thread = all_.emplace_back();
  thread.handle = start_thread(fmt::format("worker {}", all_.size()), [this, is_extra, &thread] {
    detail::set_thread_role(detail::ThreadRole::worker);
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    thread.activity.clock.store(clock, std::memory_order_relaxed);
    own_activity() = &thread.activity;
    ++threads_;
    do {
      while (const std::shared_ptr<Job> job = take()) {
        job->run();
      }
    } while (await_job(is_extra));
    --threads_;
    thread.has_ended.store(true);
  });
}

void Workers::stop() {
  stopping_.store(true);
  monitor_bell_.ring();
  if (monitor_.joinable()) {
    monitor_.join();
  }
  bell_.ring();
  for (Thread& thread : all_) {
    if (thread.handle.joinable()) {
      thread.handle.join();
    }
  }
}

void Workers::post(const std::shared_ptr<Job>& job, Priority priority, std::uint32_t copies) {
  std::size_t waiting = 0;
  {
    const std::scoped_lock lock(lock_);
    auto& line = jobs_[static_cast<std::size_t>(priority)];
    line.insert(line.end(), copies, job);
    queued_.fetch_or(copies != 0 ? bit_of(priority) : 0);
    waiting = jobs_[0].size() + jobs_[1].size() + jobs_[2].size();
  }
  if (const std::uint32_t spinning = spinning_.load();
      waiting > spinning && sleeping_.load() != 0) {
    bell_.ring(static_cast<int>(std::min<std::size_t>(waiting - spinning, copies)));
  }
}

std::shared_ptr<Job> Workers::take() {
  if (queued_.load() == 0) {
    return nullptr;
  }
  const std::scoped_lock lock(lock_);
  const std::uint32_t queued = queued_.load(std::memory_order_relaxed);
  if (queued == 0) {
    return nullptr;
  }
  auto& line = jobs_[std::countr_zero(queued)];
  std::shared_ptr<Job> job = std::move(line.front());
  line.pop_front();
  if (line.empty()) {
    queued_.store(queued & (queued - 1));
  }
  return job;
}

/// Returns false when the thread is to end.
bool Workers::await_job(bool is_extra) {
  const auto has_news = [&] { return queued_.load() != 0 || stopping_.load(); };
  if (!is_extra) {
    ++spinning_;
    for (detail::Backoff backoff(detail::Awaited::thread, Timeout(kSpinNs)); !has_news();) {
      if (!backoff.pause()) {
        if (!dedicated_) {
          break;
        }
        backoff = {detail::Awaited::thread, Timeout(kSpinNs)};
      }
    }
    --spinning_;
  }
  const std::uint32_t ticket = bell_.ticket();
  ++sleeping_;
  if (!has_news()) {
    bell_.sleep(ticket, is_extra ? kExtraIdleNs : detail::kNever);
  }
  --sleeping_;
  return queued_.load() != 0 || !(stopping_.load() || is_extra);
}

bool Workers::is_needed_for(Priority priority) const {
  // Relaxed: it is a hint, and whoever gets a wrong one asks again soon.
  return (queued_.load(std::memory_order_relaxed) & (2 * bit_of(priority) - 1)) != 0 &&
         spinning_.load(std::memory_order_relaxed) + sleeping_.load(std::memory_order_relaxed) == 0;
}

std::uint64_t Workers::progress() const {
  const std::scoped_lock lock(all_mutex_);
  std::uint64_t ended = 0;
  for (const Thread& thread : all_) {
    const Activity& activity = thread.activity;
    ended += activity.blocks_ended.load(std::memory_order_relaxed) +
             activity.polls_ended.load(std::memory_order_relaxed);
    const std::int64_t from_ns = activity.works_from_ns.load(std::memory_order_relaxed);
    // A worker asks only when its task has called exit(), and that task will never end.
    if (from_ns != detail::kNever && &activity != own_activity() &&
        thread_time_ns(activity.clock.load(std::memory_order_relaxed)) >= from_ns) {
      ++times_seen_working_;
    }
  }
  return ended + times_seen_working_;
}

Workers::Working::Working() : activity_(*own_activity()) {
  activity_.works_from_ns.store(0, std::memory_order_relaxed);
}

Workers::Working::~Working() {
  activity_.works_from_ns.store(detail::kNever, std::memory_order_relaxed);
}

Workers::MayWait::MayWait(Workers& workers) : workers_(workers), activity_(*own_activity()) {
  ++workers.waiting_;
  if (workers.monitor_sleeps_.load() && workers.monitor_sleeps_.exchange(false)) {
    std::call_once(workers.monitor_started_, [&] {
      workers.monitor_ =
          start_thread("monitor", [&workers] { workers.add_threads_when_stalled(); });
    });
    workers.monitor_bell_.ring();
  }
}

Workers::MayWait::~MayWait() { --workers_.waiting_; }

void Workers::MayWait::suspect() {
  if (!std::exchange(is_suspected_, true)) {
    ++workers_.suspects_;
  }
}

void Workers::MayWait::report(Conduct conduct) {
  if (conduct != Conduct::works) {
    suspect();
  }
  if (conduct == Conduct::polls) {
    activity_.works_from_ns.store(thread_time_ns() + kPollReportNs, std::memory_order_relaxed);
  } else if (activity_.works_from_ns.exchange(0, std::memory_order_relaxed) != 0) {
    increment(activity_.polls_ended);  // It may poll again before anyone sees it work.
  }
}

void Workers::MayWait::end_block() {
  if (std::exchange(is_suspected_, false)) {
    --workers_.suspects_;
  }
  increment(activity_.blocks_ended);
}

std::uint64_t Workers::blocks_ended() const {
  std::uint64_t ended = 0;
  for (const Thread& thread : all_) {
    ended += thread.activity.blocks_ended.load(std::memory_order_relaxed);
  }
  return ended;
}

void Workers::add_threads_when_stalled() {
  std::int64_t changed_ns = detail::now_ns();  // When a block last ended, or threads were added.
  for (std::uint64_t ended = blocks_ended();;) {
    const std::uint32_t ticket = monitor_bell_.ticket();
    if (stopping_.load()) {
      return;
    }
    const bool was_idle = monitor_sleeps_.load();
    monitor_bell_.sleep(ticket, was_idle ? detail::kNever : kStallNs);
    const std::int64_t now_ns = detail::now_ns();
    if (std::exchange(ended, blocks_ended()) != ended || was_idle) {
      changed_ns = now_ns;
    }
    if (now_ns - changed_ns < kStallNs) {
      continue;
    }
    const std::scoped_lock lock(all_mutex_);
    all_.remove_if(
        [](Thread& thread) { return thread.has_ended.load() && (thread.handle.join(), true); });
    // Sequential, as in MayWait: this sees the next waiter, or that one rings.
    monitor_sleeps_.store(true);
    const std::uint32_t waiting = waiting_.load();
    if (waiting == 0) {
      continue;
    }
    monitor_sleeps_.store(false);
    const bool are_long = now_ns - changed_ns >= kLongBlockNs * std::max(waiting / count_, 1U);
    const std::uint32_t wanted = std::max(suspects_.load(), are_long ? count_ : 0);
    if (wanted != 0 && is_needed_for()) {
      add_threads(wanted);
      changed_ns = now_ns;
    }
  }
}

void Workers::add_threads(std::size_t count) {
  try {
    for (; count != 0 && all_.size() < kMaxThreads; --count) {
      add_thread(true);
    }
  } catch (const Error&) {
    all_.pop_back();  // The system has no more. It may later.
  }
}

}  // namespace ringlane::cpu

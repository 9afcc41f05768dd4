#include "backends/cpu/workers.hpp"

#include <algorithm>
#include <bit>

#include "base/thread.hpp"
#include "runtime/host_pool.hpp"

namespace ringlane::cpu {
namespace {

/// Kernels that have ended no block for this long may be waiting for work that has no thread.
constexpr std::int64_t kStallNs = 2'000'000;
/// An extra thread ends after this long without a job.
constexpr std::int64_t kExtraIdleNs = 100'000'000;

constexpr std::uint32_t bit_of(Priority priority) { return 1U << static_cast<unsigned>(priority); }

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

void Workers::add_thread(bool is_extra) {
  Thread& thread = all_.emplace_back();
  thread.handle = start_thread(fmt::format("worker {}", all_.size()), [this, is_extra, &thread] {
    detail::set_thread_role(detail::ThreadRole::worker);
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

Workers::MayWait::MayWait(Workers& workers) : workers_(workers) {
  ++workers.waiting_;
  if (workers.monitor_sleeps_.load() && workers.monitor_sleeps_.exchange(false)) {
    std::call_once(workers.monitor_started_, [&] {
      workers.monitor_ =
          start_thread("monitor", [&workers] { workers.add_threads_when_stalled(); });
    });
    workers.monitor_bell_.ring();
  }
}

Workers::MayWait::~MayWait() {
  --workers_.waiting_;
  ++workers_.waits_ended_;
}

void Workers::add_threads_when_stalled() {
  for (std::uint64_t ended = waits_ended_.load();;) {
    const std::uint32_t ticket = monitor_bell_.ticket();
    if (stopping_.load()) {
      return;
    }
    const std::int64_t start_ns = detail::now_ns();
    monitor_bell_.sleep(ticket, monitor_sleeps_.load() ? detail::kNever : kStallNs);
    const bool has_progressed = std::exchange(ended, waits_ended_.load()) != ended;
    if (has_progressed || detail::now_ns() - start_ns < kStallNs) {
      continue;
    }
    all_.remove_if(
        [](Thread& thread) { return thread.has_ended.load() && (thread.handle.join(), true); });
    // Sequential, as in MayWait: this sees the next waiter, or that one rings.
    monitor_sleeps_.store(true);
    const std::uint32_t waiting = waiting_.load();
    if (waiting != 0) {
      monitor_sleeps_.store(false);
    }
    try {
      const std::size_t wanted = std::min<std::size_t>(all_.size() + waiting, kMaxThreads);
      for (const bool grows = is_needed_for(); grows && all_.size() < wanted;) {
        add_thread(true);
      }
    } catch (const Error&) {
      all_.pop_back();  // The system has no more. It may later.
    }
  }
}

}  // namespace ringlane::cpu

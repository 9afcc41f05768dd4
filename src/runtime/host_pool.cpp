#include "runtime/host_pool.hpp"

#include <algorithm>
#include <utility>

#include "base/thread.hpp"

namespace ringlane::detail {
namespace {

constexpr std::size_t kMaxThreads = 1024;
constexpr std::int64_t kStalledNs = 5'000'000;

thread_local ThreadRole current_role = ThreadRole::user;

}  // namespace

void set_thread_role(ThreadRole role) { current_role = role; }

ThreadRole thread_role() { return current_role; }

bool HostPool::post(std::function<void()> job, Priority priority) {
  static const std::size_t cores = std::max(2U, usable_cores());
  const std::scoped_lock lock(shared_->mutex);
  const std::size_t busy = shared_->running + shared_->waiting;
  if (busy >= shared_->threads && shared_->threads < cores) {
    add_thread();
  }
  shared_->jobs[static_cast<std::size_t>(priority)].push_back(std::move(job));
  ++shared_->waiting;
  shared_->wanted.notify_one();
  return busy < shared_->threads;
}

/// If the system refuses, jobs wait for the threads that there are.
void HostPool::add_thread() try {
  std::thread thread = start_thread("host tasks", [shared = shared_] { serve(shared); });
  ++shared_->threads;
  if (shared_->stopping) {
    thread.detach();
  } else {
    threads_.push_back(std::move(thread));
  }
} catch (const Error&) {
  if (shared_->threads == 0) {
    throw;
  }
}

bool HostPool::grow_if_stalled(std::int64_t now) {
  const std::scoped_lock lock(shared_->mutex);
  const bool starved = shared_->waiting != 0 && shared_->running == shared_->threads;
  if (!starved || shared_->started != started_when_checked_) {
    started_when_checked_ = shared_->started;
    progress_ns_ = now;
  } else if (now - progress_ns_ > kStalledNs && shared_->threads < kMaxThreads) {
    progress_ns_ = now;
    add_thread();
  }
  return shared_->waiting != 0;
}

bool HostPool::idle() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->running == 0 && shared_->waiting == 0;
}

void HostPool::stop() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  std::vector<std::thread> threads = std::exchange(threads_, {});
  lock.unlock();
  shared_->wanted.notify_all();
  const bool can_join = idle();
  for (std::thread& thread : threads) {
    can_join ? thread.join() : thread.detach();
  }
}

void HostPool::serve(const std::shared_ptr<Shared>& shared) {
  set_thread_role(ThreadRole::runtime);
  std::unique_lock lock(shared->mutex);
  while (true) {
    shared->wanted.wait(lock, [&] { return shared->waiting != 0 || shared->stopping; });
    if (shared->waiting == 0) {
      --shared->threads;
      return;
    }
    auto& jobs = *std::ranges::find_if(shared->jobs, [](auto& line) { return !line.empty(); });
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    --shared->waiting;
    ++shared->running;
    ++shared->started;
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    --shared->running;
  }
}

}  // namespace ringlane::detail

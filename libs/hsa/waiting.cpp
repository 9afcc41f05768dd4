#include "hsa/waiting.hpp"

#include <array>
#include <utility>

#include "base/thread.hpp"
#include "hsa/status.hpp"

namespace ringlane::hsa {
namespace {

thread_local const CallbackThread* current_callback_thread = nullptr;

}  // namespace

struct alignas(64) Sleeper::Bucket {
  std::mutex mutex;
  std::atomic<unsigned> listeners = 0;  // The list's length. Spares announce() the lock.
  Subscription* first = nullptr;
};

Sleeper::Bucket& Sleeper::bucket_of(Topic topic) {
  constexpr std::size_t kBuckets = 509;  // A prime, as addresses are multiples of powers of two.
  static constinit std::array<Bucket, kBuckets> buckets{};
  return buckets[handle_of(topic) % kBuckets];
}

void announce(Topic topic) {
  Sleeper::Bucket& bucket = Sleeper::bucket_of(topic);
  if (bucket.listeners.load() == 0) {
    return;
  }
  const std::scoped_lock lock(bucket.mutex);
  for (const auto* each = bucket.first; each != nullptr; each = each->next) {
    if (each->topic == topic) {
      each->sleeper->wake();
    }
  }
}

Sleeper::Sleeper(std::span<const Topic> topics) {
  subscriptions_.reserve(topics.size());
  for (const Topic topic : topics) {
    Bucket& bucket = bucket_of(topic);
    const std::scoped_lock lock(bucket.mutex);
    subscriptions_.push_back({topic, this, bucket.first});
    bucket.first = &subscriptions_.back();
    ++bucket.listeners;
  }
}

Sleeper::~Sleeper() {
  for (const Subscription& subscription : subscriptions_) {
    Bucket& bucket = bucket_of(subscription.topic);
    const std::scoped_lock lock(bucket.mutex);
    Subscription** link = &bucket.first;
    while (*link != &subscription) {
      link = &(*link)->next;
    }
    *link = subscription.next;
    --bucket.listeners;
  }
}

bool Sleeper::sleep(Deadline deadline) {
  std::unique_lock lock(mutex_);
  woken_.wait_until(lock, deadline, [this] { return has_news_; });
  return std::exchange(has_news_, false) && Clock::now() < deadline;
}

void Sleeper::wake() {
  {
    const std::scoped_lock lock(mutex_);
    has_news_ = true;
  }
  woken_.notify_one();  // The bucket's lock keeps this sleeper alive.
}

void relax(Clock::duration elapsed) {
  // What takes longer than a resident kernel may be waiting for this core.
  constexpr std::chrono::microseconds kYieldAfter{10};
  if (elapsed > kYieldAfter) {
    std::this_thread::yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

CallbackThread::~CallbackThread() {
  if (thread_.joinable()) {
    thread_.detach();  // It stopped itself, and has just let go of the last reference.
  }
}

void CallbackThread::start(std::function<void()> body) {
  std::call_once(started_, [&] {
    const std::scoped_lock lock(mutex_);
    if (!stopping()) {
      thread_ = start_thread("HSA's callbacks", [this, body = std::move(body)] {
        current_callback_thread = this;
        body();
      });
    }
  });
}

void CallbackThread::stop() {
  stopping_.store(true);
  announce(this);
  if (current_callback_thread != this) {
    const std::scoped_lock lock(mutex_);
    if (thread_.joinable()) {
      thread_.join();
    }
  }
}

}  // namespace ringlane::hsa

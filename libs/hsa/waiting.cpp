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
  std::atomic<unsigned> subscribers = 0;  // The list's length. Spares notify() the lock.
  Subscription* first = nullptr;
};

Sleeper::Bucket& Sleeper::bucket_of(WaitKey key) {
  constexpr std::size_t kBuckets = 509;  // A prime, as addresses are multiples of powers of two.
  static constinit std::array<Bucket, kBuckets> buckets{};
  return buckets[handle_of(key) % kBuckets];
}

void notify(WaitKey key) {
  Sleeper::Bucket& bucket = Sleeper::bucket_of(key);
  if (bucket.subscribers.load() == 0) {
    return;
  }
  const std::scoped_lock lock(bucket.mutex);
  for (const auto* each = bucket.first; each != nullptr; each = each->next) {
    if (each->key == key) {
      each->sleeper->wake();
    }
  }
}

Sleeper::Sleeper(std::span<const WaitKey> keys) {
  subscriptions_.reserve(keys.size());
  for (const WaitKey key : keys) {
    Bucket& bucket = bucket_of(key);
    const std::scoped_lock lock(bucket.mutex);
    subscriptions_.push_back({key, this, bucket.first});
    bucket.first = &subscriptions_.back();
    ++bucket.subscribers;
  }
}

Sleeper::~Sleeper() {
  for (const Subscription& subscription : subscriptions_) {
    Bucket& bucket = bucket_of(subscription.key);
    const std::scoped_lock lock(bucket.mutex);
    Subscription** link = &bucket.first;
    while (*link != &subscription) {
      link = &(*link)->next;
    }
    *link = subscription.next;
    --bucket.subscribers;
  }
}

bool Sleeper::sleep(Deadline deadline) {
  std::unique_lock lock(mutex_);
  woken_.wait_until(lock, deadline, [this] { return notified_; });
  return std::exchange(notified_, false) && Clock::now() < deadline;
}

void Sleeper::wake() {
  {
    const std::scoped_lock lock(mutex_);
    notified_ = true;
  }
  woken_.notify_one();  // The bucket's lock keeps this sleeper alive.
}

CallbackThread::~CallbackThread() {
  if (thread_.joinable()) {
    thread_.detach();  // It stopped itself, and has just let go of the last reference.
  }
}

void CallbackThread::start(std::string_view name, std::function<void()> body) {
  std::call_once(started_, [&] {
    const std::scoped_lock lock(mutex_);
    if (!stopping()) {
      thread_ = start_thread(name, [this, body = std::move(body)] {
        current_callback_thread = this;
        body();
      });
    }
  });
}

void CallbackThread::stop() {
  stopping_.store(true);
  notify(this);
  if (current_callback_thread != this) {
    const std::scoped_lock lock(mutex_);
    if (thread_.joinable()) {
      thread_.join();
    }
  }
}

}  // namespace ringlane::hsa

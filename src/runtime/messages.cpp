#include "runtime/messages.hpp"

#include <bit>

#include "runtime/device_state.hpp"

namespace ringlane::detail {

abi::Outbox* Messages::outbox() {
  std::call_once(made_, [this] {
    block_ = device_.host_pool.allocate_zeroed(abi::kOutboxMessages * sizeof(abi::Message));
    applied_ = device_.host_pool.allocate_zeroed(sizeof(u64));
    outbox_ = device_.device_pool.allocate(sizeof(abi::Outbox));
    const abi::Outbox outbox{block_.as<abi::Message>(), applied_.as<u64>(), 0, 0, 0};
    device_.backend->copy(outbox_.as<void>(), &outbox, sizeof outbox);
    messages_.store(outbox.messages, std::memory_order_release);
  });
  return outbox_.as<abi::Outbox>();
}

bool Messages::drain() {
  const abi::Message* messages = messages_.load(std::memory_order_acquire);
  if (messages == nullptr) {
    return false;
  }
  u64* const applied = applied_.as<u64>();
  const auto next = [&]() -> const abi::Message* {
    const u64 count = abi::load<Order::acquire>(applied);
    const abi::Message& message = messages[count % abi::kOutboxMessages];
    // Pairs with the release in abi::post.
    return abi::load<Order::acquire>(&message.stamp) > count ? &message : nullptr;
  };
  if (next() == nullptr) {
    return false;
  }
  const std::scoped_lock lock(draining_);
  while (const abi::Message* message = next()) {
    // The signal is alive: its destructor drains first.
    auto* signal = std::bit_cast<SignalState*>(message->subject);
    signal->modify(message->request, message->value);
    device_.progress.watch(signal->weak_from_this());
    abi::store<Order::release>(applied, message->stamp);  // Pairs with abi::await_applied.
  }
  return true;
}

void Messages::expect(const Timepoint& end) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(senders_, [&](const Timepoint& sender) { return sender.timeline == end.timeline; });
  senders_.push_back(end);
  if (!expecting_.exchange(true)) {
    thread_.wake();
    device_.progress.wake();
  }
}

std::vector<Timepoint> Messages::senders() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(senders_, std::mem_fn(&Timepoint::is_over));
  if (senders_.empty()) {
    drain();
    expecting_.store(false);
  }
  return senders_;
}

void Messages::serve() {
  constexpr std::int64_t kIntervalNs = 1'000'000;
  thread_.repeat([this] {
    drain();
    return is_expecting() ? kIntervalNs : kNever;
  });
}

void Messages::stop() {
  thread_.stop();
  const std::scoped_lock lock(mutex_);
  senders_.clear();
}

}  // namespace ringlane::detail

#include "runtime/signal_state.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ringlane/device/signal_port.hpp>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {

static_assert(static_cast<int>(Comparison::less) == static_cast<int>(abi::Until::less) &&
              static_cast<int>(Comparison::equal) == static_cast<int>(abi::Until::equal));

// No message may outlive its subject.
SignalState::~SignalState() { device().messages.drain(); }

u64 SignalState::peek() const {
  if (host_word != nullptr) {
    return abi::load<Order::sequential>(host_word);
  }
  u64 word = 0;
  if (!device().loss()) {
    device().backend->copy(&word, port.word, sizeof word);
  }
  return word;
}

u64 SignalState::value() const {
  if (port.outbox != nullptr) {
    device().messages.drain();
  }
  return peek();
}

void SignalState::modify(abi::Request request, u64 operand) {
  if (request == abi::Request::add) {
    abi::fetch_add<Order::sequential>(host_word, operand);
  } else {
    abi::store<Order::sequential>(host_word, operand);
  }
  notify(host_word);
}

void SignalState::apply(abi::Request request, u64 operand, Wakeups& wakeups) {
  if (host_is_home) {
    if (port.outbox != nullptr) {
      device().messages.drain();  // Changes by tasks that have ended come first.
    }
    modify(request, operand);
  } else {
    device().backend->update_signal(device_block.as<abi::SignalPort>(), request, operand);
    notify(host_word);
  }
  wake(wakeups);
}

void SignalState::set_failure(const std::exception_ptr& error, Wakeups& wakeups) {
  if (!error && !failed_.load()) {
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    failure_ = error && failure_ ? failure_ : error;
    failed_.store(failure_ != nullptr);
  }
  notify(host_word);
  wake(wakeups);
}

std::exception_ptr SignalState::failure() const {
  if (!failed_.load()) {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  return failure_;
}

bool SignalState::subscribe(const SignalWait& wait, const OperationPtr& operation) {
  const std::scoped_lock lock(mutex_);
  has_subscribers_.store(true);
  if (failure_ || abi::holds(peek(), wait.until, wait.value)) {
    has_subscribers_.store(!subscribers_.empty());
    return false;
  }
  const bool has_threshold = wait.until == abi::Until::at_least || wait.until == abi::Until::equal;
  operation->subscription =
      subscribers_.emplace(has_threshold ? wait.value : 0, std::pair{operation, &wait});
  // A writer counts even if it has ended, which may have been after the word was read.
  if (is_external || (port.outbox == nullptr && !writers_.empty())) {
    device().progress.watch(weak_from_this());
  }
  return true;
}

void SignalState::unsubscribe(Operation& operation) {
  const std::scoped_lock lock(mutex_);
  if (const auto subscription = std::exchange(operation.subscription, std::nullopt)) {
    subscribers_.erase(*subscription);
    has_subscribers_.store(!subscribers_.empty());
  }
}

bool SignalState::wake(Wakeups& wakeups) {
  if (!has_subscribers_.load()) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  const u64 seen = peek();
  const auto end = failure_ ? subscribers_.end() : subscribers_.upper_bound(seen);
  for (auto subscriber = subscribers_.begin(); subscriber != end;) {
    auto& [operation, wait] = subscriber->second;
    const bool holds = abi::holds(seen, wait->until, wait->value);
    if (!holds && !failure_) {
      ++subscriber;
      continue;
    }
    operation->subscription.reset();
    operation->condition_was_met = holds;
    wakeups.resume(std::move(operation));
    subscriber = subscribers_.erase(subscriber);
  }
  has_subscribers_.store(!subscribers_.empty());
  return !subscribers_.empty();
}

void SignalState::add_writer(const Timepoint& end) {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(writers_, [&](const Timepoint& writer) {
      return writer.timeline == end.timeline || writer.is_over();
    });
    writers_.push_back(end);
  }
  if (port.outbox != nullptr) {
    device().messages.expect(end);
  } else if (has_subscribers_.load()) {
    device().progress.watch(weak_from_this());  // The task may have changed it already.
  }
}

bool SignalState::has_writers() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(writers_, std::mem_fn(&Timepoint::is_over));
  return !writers_.empty();
}

bool SignalState::has_waiting_writer() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(writers_, [](const Timepoint& writer) {
    return !writer.is_over() && stream_of(writer).stream().may_be_waiting();
  });
}

void SignalState::poll_writers() {
  std::unique_lock lock(mutex_);
  const std::vector<Timepoint> writers = writers_;
  lock.unlock();
  for (const Timepoint& writer : writers) {
    std::ignore = writer.poll();
  }
}

std::string SignalWait::describe() const {
  constexpr std::array kWords{"at least", "equal to", "other than", "less than"};
  return fmt::format("signal '{}' to be {} {}, and it is {}", signal->name,
                     kWords.at(static_cast<std::size_t>(until)), value, signal->value());
}

SignalWait wait_of(const Condition& condition) {
  return {Access::state(condition.signal, "Signal").shared_from_this(),
          static_cast<abi::Until>(condition.comparison), condition.value};
}

SignalUpdate update_of(const Update& update) {
  return {Access::state(update.signal, "Signal").shared_from_this(),
          update.operation == Update::Operation::add ? abi::Request::add : abi::Request::set,
          update.value};
}

}  // namespace ringlane::detail

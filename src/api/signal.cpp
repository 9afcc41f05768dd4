#include <fmt/core.h>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {
namespace detail {

static_assert(static_cast<int>(Comparison::less) == static_cast<int>(abi::Until::less) &&
              static_cast<int>(Comparison::equal) == static_cast<int>(abi::Until::equal));

u64 SignalState::peek() const {
  return host_word != nullptr ? abi::load<Order::sequential>(host_word)
                              : device().resident.read_word(port.word);
}

u64 SignalState::value() const {
  if (port.outbox != nullptr) {
    device().resident.drain();
  }
  return peek();
}

void SignalState::apply(abi::Request request, u64 operand) const {
  const bool adds = request == abi::Request::add;
  if (!host_is_home) {
    device().backend->update_signal(
        device_block.as<void>(), adds ? Update::Operation::add : Update::Operation::set, operand);
  } else {
    if (port.outbox != nullptr) {
      device().resident.drain();  // Changes by tasks that have ended come first.
    }
    if (adds) {
      abi::fetch_add<Order::sequential>(host_word, operand);
    } else {
      abi::store<Order::sequential>(host_word, operand);
    }
  }
  announce(host_word);
  device().engine.notice();
}

void SignalState::set_failure(CausePtr cause) {
  if (!cause && !failed_.load()) {
    return;
  }
  {
    const std::scoped_lock lock(failure_mutex_);
    if (cause && failure_) {
      return;
    }
    failure_ = std::move(cause);
    failed_.store(failure_ != nullptr);
  }
  ++failures;
  announce(host_word);
  device().dispatcher_bell.ring();
}

CausePtr SignalState::failure() const {
  if (!failed_.load()) {
    return nullptr;
  }
  const std::scoped_lock lock(failure_mutex_);
  return failure_;
}

std::string Await::describe() const {
  constexpr std::array kWords{"at least", "equal to", "other than", "less than"};
  return fmt::format("signal '{}' to be {} {}", signal->name,
                     kWords.at(static_cast<std::size_t>(until)), value);
}

Await await_of(const Condition& condition) {
  return {Access::state(condition.signal, "Signal").shared_from_this(),
          static_cast<abi::Until>(condition.comparison), condition.value};
}

Alter alter_of(const Update& update) {
  return {Access::state(update.signal, "Signal").shared_from_this(),
          update.operation == Update::Operation::add ? abi::Request::add : abi::Request::set,
          update.value};
}

}  // namespace detail

using detail::Access;

std::uint64_t Signal::value() const { return Access::state(*this, "Signal").value(); }

void Signal::set(std::uint64_t value) const {
  detail::SignalState& signal = Access::state(*this, "Signal");
  signal.set_failure(nullptr);
  signal.apply(abi::Request::set, value);
}

void Signal::add(std::int64_t amount) const {
  Access::state(*this, "Signal").apply(abi::Request::add, static_cast<std::uint64_t>(amount));
}

std::uint64_t Signal::wait(Comparison comparison, std::uint64_t value, Timeout timeout) const {
  const detail::SignalState& signal = Access::state(*this, "Signal");
  const auto until = static_cast<abi::Until>(comparison);
  detail::Backoff backoff(signal.device().shares_cores(), timeout);
  while (true) {
    // The failure is read first: a task that met the condition and then failed has done both.
    detail::CausePtr cause = signal.failure();
    cause = cause ? cause : signal.device().engine.doom();
    const std::uint64_t seen = signal.value();
    if (abi::holds(seen, until, value)) {
      return seen;
    }
    if (cause) {
      std::rethrow_exception(cause->error);
    }
    if (!backoff.pause(signal.host_word)) {
      const detail::Await wait = detail::await_of({*this, comparison, value});
      signal.device().engine.time_out(fmt::format("{}, and it is {}", wait.describe(), seen),
                                      timeout);
    }
  }
}

Condition Signal::at_least(std::uint64_t value) const {
  return {*this, Comparison::at_least, value};
}
Condition Signal::equal(std::uint64_t value) const { return {*this, Comparison::equal, value}; }
Condition Signal::not_equal(std::uint64_t value) const {
  return {*this, Comparison::not_equal, value};
}
Condition Signal::less(std::uint64_t value) const { return {*this, Comparison::less, value}; }

Update Signal::setting(std::uint64_t value) const { return {*this, Update::Operation::set, value}; }
Update Signal::adding(std::int64_t amount) const {
  return {*this, Update::Operation::add, static_cast<std::uint64_t>(amount)};
}

}  // namespace ringlane

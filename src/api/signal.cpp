#include "runtime/access.hpp"
#include "runtime/device_state.hpp"
#include "runtime/diagnosis.hpp"

namespace ringlane {

namespace {

detail::SignalState& state_of(const Signal& signal) {
  detail::SignalState& state = detail::Access::state(signal, "Signal");
  state.device().check_process();
  return state;
}

}  // namespace

std::uint64_t Signal::value() const { return state_of(*this).value(); }

void Signal::set(std::uint64_t value) const {
  detail::Wakeups wakeups;
  state_of(*this).set_failure(nullptr, wakeups);
  state_->apply(abi::Request::set, value, wakeups);
}

void Signal::add(std::int64_t amount) const {
  detail::Wakeups wakeups;
  state_of(*this).apply(abi::Request::add, static_cast<std::uint64_t>(amount), wakeups);
}

std::uint64_t Signal::wait(Comparison comparison, std::uint64_t value, Timeout timeout) const {
  detail::SignalState& signal = state_of(*this);
  detail::DeviceState& device = signal.device();
  const auto until = static_cast<abi::Until>(comparison);
  detail::Backoff backoff(device.awaited(), timeout);
  for (bool checks = true;; checks = backoff.has_ticked()) {
    // The failure is read first: a task that met the condition and then failed has done both.
    std::exception_ptr error = signal.failure();
    if (const detail::FailurePtr loss = device.loss(); loss && !error) {
      error = loss->error;
    }
    if (const std::uint64_t seen = signal.value(); abi::holds(seen, until, value)) {
      return seen;
    }
    if (error) {
      std::rethrow_exception(error);
    }
    // Helping calls the driver, which another thread's cudaFree blocks until every kernel has
    // ended. So it is left to the progress thread if a kernel may be waiting for this one.
    if (checks && (signal.port.outbox == nullptr || !signal.has_waiting_writer())) {
      device.progress.poll();
      signal.poll_writers();
    }
    if (!backoff.pause(signal.host_word)) {
      detail::time_out(device, detail::wait_of({*this, comparison, value}).describe(), timeout);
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

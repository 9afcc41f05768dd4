// How the host learns that a stream's commands have ended.
#include "backends/cuda/context.hpp"
#include "backends/cuda/stream.hpp"

namespace ringlane::cuda {

// After so long, the driver's wait adds little, and it sleeps if the application has asked for
// that.
constexpr std::chrono::microseconds kSpinPatience{500};

// Waiting kernels.

void Stream::note_waiter(u64 value, u64 blocks) {
  context_.stream_pool.refill();
  forget_ended_waiters();
  last_waiter_.store(value);
  if (const u64 known = waiting_blocks_.load(); blocks > known) {
    context_.waiting_blocks += blocks - waiting_blocks_.exchange(blocks);
    if (context_.is_crowded()) {
      context_.recall_runs(this, true);
    }
  }
}

void Stream::forget_ended_waiters() {
  if (waiting_blocks_.load(std::memory_order_relaxed) != 0 && !may_be_waiting()) {
    context_.waiting_blocks -= waiting_blocks_.exchange(0);
  }
}

void Stream::tidy() {
  forget_ended_waiters();
  if (const std::unique_lock lock(mutex, std::try_to_lock);
      lock && is_running() && ring_->has_left()) {
    close_run(Placement::Ending::idle);
  }
}

// Learning of ends.

bool Stream::poll(u64 value) {
  if (value == tail() && !was_awaited_.load(std::memory_order_relaxed)) {
    was_awaited_.store(true, std::memory_order_relaxed);
  }
  const bool run_reports = value <= resident_until_.load(std::memory_order_relaxed);
  if (completed() >= value || (run_reports && (value == tail() || !launches_.has_events()))) {
    return false;
  }
  if (polled_.load(std::memory_order_relaxed) < value) {
    polled_.store(value, std::memory_order_relaxed);
  }
  const ContextScope scope(context_.gpu.context);
  try {
    if (!run_reports && launches_.issued() < value) {
      if (const std::unique_lock lock(mutex, std::try_to_lock); lock && !is_retired_) {
        issue_pending(false);
      }
    }
    if (!run_reports && launches_.issued() == value) {
      poll_idle(value);
    } else if (const std::unique_lock lock(launches_.mutex, std::try_to_lock); lock) {
      if (!run_reports && launches_.issued() > value) {
        launches_.event_for(value);
      }
      launches_.poll_events();
    }
  } catch (const Error& error) {
    context_.set_fault(error.what());
  }
  forget_ended_waiters();
  return !run_reports;
}

/// `value` was the last to be issued. Asking the stream itself puts nothing behind a kernel that
/// waits, where it would hold up the streams that share the hardware's queue.
void Stream::poll_idle(u64 value) {
  // The lock keeps the stream from retiring, and from being given more.
  const std::unique_lock lock(launches_.mutex, std::try_to_lock);
  if (!lock || completed() >= value) {
    return;
  }
  if (driver().cuStreamQuery(handle_) != CUDA_SUCCESS) {
    // A driver may count the default stream's newer work against a blocking stream.
    if (options_.blocking) {
      launches_.poll_events();
    }
    return;
  }
  if (output_.exchange(Output::none, std::memory_order_relaxed) != Output::none) {
    driver().cuStreamSynchronize(handle_);  // The driver prints here what kernels gave to printf.
  }
  end_driver_wait(value);
}

void Stream::synchronize(u64 value) {
  constexpr std::int64_t kFaultIntervalNs = 1'000'000;
  std::int64_t checked_ns = 0;
  poll(value);
  for (detail::Backoff backoff(detail::Awaited::device); completed() < value;) {
    backoff.pause(word_, value);
    if (!backoff.has_ticked()) {
      continue;
    }
    if (poll(value)) {
      backoff.hurry();
    }
    if (backoff.waited_ns() - checked_ns > kFaultIntervalNs) {
      checked_ns = backoff.waited_ns();
      if (const std::optional<std::string> fault = context_.fault()) {
        throw Error(ErrorCode::device_lost, "cannot copy a buffer: " + *fault);
      }
    }
  }
}

void Stream::try_await(const Staging& download) {
  constexpr u64 kAllSet = 0x0101'0101'0101'0101;
  const u64 value = download.value;
  if (download.done.empty() || output_.load(std::memory_order_relaxed) != Output::none ||
      value <= resident_until_.load(std::memory_order_relaxed)) {
    return;
  }
  was_awaited_.store(true, std::memory_order_relaxed);
  detail::Backoff backoff(detail::Awaited::device, kSpinPatience);
  for (const u64& flags : download.done) {
    while (abi::load<abi::Order::acquire>(&flags) != kAllSet) {
      if (launches_.issued() < value) {
        poll(value);
      }
      if (!backoff.pause()) {
        return;
      }
    }
  }
  end_driver_wait(value);
}

bool Stream::try_await_run(u64 value) {
  was_awaited_.store(true, std::memory_order_relaxed);
  if (output_.load(std::memory_order_relaxed) != Output::none) {
    return false;
  }
  for (detail::Backoff backoff(detail::Awaited::device, kSpinPatience); completed() < value;) {
    if (value > resident_until_.load(std::memory_order_relaxed) || !backoff.pause()) {
      return false;
    }
  }
  return true;
}

u64 Stream::begin_driver_wait() {
  const std::scoped_lock lock(mutex);
  close_run(std::nullopt);
  flush();
  output_.store(Output::none, std::memory_order_relaxed);
  return tail();
}

void Stream::end_driver_wait(u64 value) {
  launches_.publish(value);
  ended_ns_.store(detail::now_ns(), std::memory_order_relaxed);
  forget_ended_waiters();
}

void Stream::take_times(std::vector<detail::CommandTimes>& times) {
  const std::scoped_lock lock(mutex);
  stopwatch_.read(completed());
  std::ranges::copy(stopwatch_.take_times(), std::back_inserter(times));
}

// Pausing.

bool Stream::try_pause() {
  if (!mutex.try_lock()) {
    return false;
  }
  close_run(std::nullopt);
  if (!launches_.mutex.try_lock()) {
    mutex.unlock();
    return false;
  }
  return true;
}

void Stream::resume() {
  launches_.mutex.unlock();
  mutex.unlock();
}

CUresult Stream::query() const {
  if (is_borrowed_) {
    return CUDA_SUCCESS;
  }
  const ContextScope scope(context_.gpu.context);
  return driver().cuStreamQuery(handle_);
}

}  // namespace ringlane::cuda

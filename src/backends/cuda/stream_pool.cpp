#include "backends/cuda/stream_pool.hpp"

#include <algorithm>

#include "backends/cuda/context.hpp"
#include "backends/cuda/garbage.hpp"
#include "base/wait.hpp"

namespace ringlane::cuda {
namespace {

// Of each kind. The first is as many as a GPU has hardware queues.
constexpr std::size_t kReserve = 32;
constexpr std::size_t kMostFree = 1024;

CUstream make_stream(int priority, bool blocking) {
  CUstream stream = nullptr;
  check(driver().cuStreamCreateWithPriority(
            &stream, blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING, priority),
        "make a stream");
  return stream;
}

}  // namespace

// The host may release a kernel by a copy or a signal, whose streams have the top priority.
StreamPool::StreamPool(Context& context) : context_(context) {
  free_.try_emplace({context.gpu.top_priority, false});
}

StreamHandle StreamPool::take(int priority, bool blocking) {
  const ContextScope scope(context_.gpu.context);
  const Kind kind{priority, blocking};
  std::unique_lock lock(mutex_);
  // An unordered queue's further streams are never blocking.
  const std::size_t ready = free_[{priority, false}].size();
  lock.unlock();
  if (ready <= kReserve / 2) {
    is_low_.store(true);
  }
  if (ready <= kReserve / 4 && has_had_waiter_.load()) {
    await_refill();
  }
  CUstream idle = try_take_idle(kind);
  return {idle != nullptr ? idle : make_stream(priority, blocking),
          [this, kind](CUstream stream) { give_back(kind, stream); }};
}

CUstream StreamPool::try_take_idle(Kind kind) {
  const std::scoped_lock lock(mutex_);
  std::deque<CUstream>& streams = free_[kind];
  const auto found = std::ranges::find(streams, CUDA_SUCCESS, driver().cuStreamQuery);
  if (found == streams.end()) {
    return nullptr;
  }
  CUstream idle = *found;
  streams.erase(found);
  return idle;
}

/// Kernels that go on waiting may be waiting for the caller, so the last streams are for that.
void StreamPool::await_refill() {
  constexpr std::chrono::milliseconds kPatience{200};
  for (detail::Backoff backoff(detail::Awaited::thread, kPatience);
       !try_refill() && !has_waited_in_vain_.load() &&
       (context_.waiting_blocks.load() != 0 || context_.has_foreign_waits());
       backoff.hurry()) {
    if (!backoff.pause()) {
      has_waited_in_vain_.store(true);
    }
  }
}

bool StreamPool::try_refill() {
  return call_if_nothing_waits(context_, [this] {
    const std::scoped_lock lock(mutex_);
    for (auto& [kind, streams] : free_) {
      // Each blocking stream would be more for the default stream to order with.
      while (!kind.second && streams.size() < kReserve) {
        streams.push_back(make_stream(kind.first, false));
      }
    }
    is_low_.store(false);
    has_waited_in_vain_.store(false);
  });
}

void StreamPool::prepare_for_waiter() try {
  if (is_low_.load()) {
    has_had_waiter_.store(true);
    const ContextScope scope(context_.gpu.context);
    try_refill();
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): take() reports it, if it matters.
}

void StreamPool::give_back(Kind kind, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  if (std::deque<CUstream>& streams = free_[kind]; streams.size() < kMostFree) {
    streams.push_back(stream);
  } else {
    garbage::add(context_.gpu.context, 0,
                 [stream](const Quiescence&) { driver().cuStreamDestroy(stream); });
  }
}

}  // namespace ringlane::cuda

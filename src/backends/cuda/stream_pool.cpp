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
  CUstream idle = try_take_idle(kind);
  return {idle != nullptr ? idle : make_when_safe(kind),
          [this, kind](CUstream stream) { give_back(kind, stream); }};
}

CUstream StreamPool::try_take_idle(Kind kind) {
  const std::scoped_lock lock(mutex_);
  free_.try_emplace({kind.first, false});  // For the further streams of an unordered queue.
  std::deque<CUstream>& streams = free_[kind];
  if (streams.size() <= kReserve / 2) {
    is_low_.store(true);
  }
  const auto found = std::ranges::find(streams, CUDA_SUCCESS, driver().cuStreamQuery);
  if (found == streams.end()) {
    return nullptr;
  }
  CUstream idle = *found;
  streams.erase(found);
  return idle;
}

/// If the kernels that wait go on for long, it takes the risk, as cudaStreamCreate would.
CUstream StreamPool::make_when_safe(Kind kind) {
  constexpr std::chrono::milliseconds kPatience{200};
  CUstream stream = nullptr;
  const auto make = [&] { stream = make_stream(kind.first, kind.second); };
  for (detail::Backoff backoff(detail::Awaited::thread, kPatience);
       !call_if_nothing_waits(context_, make); backoff.hurry()) {
    const bool has_waiter = context_.waiting_blocks.load() != 0 || context_.has_foreign_waits();
    if (!has_waiter || has_waited_in_vain_.load()) {
      return make_stream(kind.first, kind.second);
    }
    if (!backoff.pause()) {
      has_waited_in_vain_.store(true);
    }
  }
  has_waited_in_vain_.store(false);
  return stream;
}

void StreamPool::prepare_for_waiter() try {
  if (!is_low_.load()) {
    return;
  }
  const ContextScope scope(context_.gpu.context);
  call_if_nothing_waits(context_, [this] {
    const std::scoped_lock lock(mutex_);
    for (auto& [kind, streams] : free_) {
      // Each blocking stream is more for the default stream to order with.
      while (!kind.second && streams.size() < kReserve) {
        streams.push_back(make_stream(kind.first, false));
      }
    }
    is_low_.store(false);
  });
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

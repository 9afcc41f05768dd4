#include "backends/cuda/stream_pool.hpp"

#include <algorithm>

#include "backends/cuda/context.hpp"
#include "backends/cuda/stream.hpp"

namespace ringlane::cuda {
namespace {

// Each takes 15 us to make. A GPU runs at most 128 kernels at once.
constexpr std::size_t kFewestSpares = 112;
constexpr std::size_t kRefilledSpares = 128;
/// CUDA graphs come out of the driver's pool too, so this many more are made and destroyed.
constexpr std::size_t kRoomForGraphs = 64;
/// For the copies and signals, of the top priority, by which the host lets a kernel go on.
constexpr std::size_t kLastSpares = 4;

}  // namespace

CUstream StreamPool::make_stream(Kind kind) {
  CUstream stream = nullptr;
  check(driver().cuStreamCreateWithPriority(
            &stream, kind.blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING, kind.priority),
        "make a stream");
  return stream;
}

StreamHandle StreamPool::take(int priority, bool blocking) {
  const ContextScope scope(context_.gpu.context);
  const Kind kind{priority, blocking};
  for (detail::Backoff backoff(detail::Awaited::thread, Quiescence::kTimeout);;) {
    if (CUstream stream = try_take(kind)) {
      return {stream, [this, kind](CUstream done) {
                const std::scoped_lock lock(mutex_);
                spares_.push_front({done, kind});
              }};
    }
    if (!backoff.pause_until_tick()) {
      throw Error(ErrorCode::timeout,
                  "cannot make another stream: the spare ones are used up, the driver makes more "
                  "only while no kernel runs, and one has waited for a minute; make the queues "
                  "before that kernel starts");
    }
  }
}

CUstream StreamPool::try_take(Kind kind) {
  const std::size_t kept = kind.priority == context_.gpu.top_priority ? 0 : kLastSpares;
  if (const std::scoped_lock lock(mutex_); spares_.size() > kept) {
    const auto place = std::min(std::ranges::find(spares_, kind, &Spare::kind), spares_.end() - 1);
    const Spare spare = *place;
    spares_.erase(place);
    if (spare.kind == kind) {
      return spare.stream;
    }
    driver().cuStreamDestroy(spare.stream);
    return make_stream(kind);
  }
  const std::unique_lock exclusion(context_.unproven_work_mutex, std::try_to_lock);
  const bool is_safe =
      exclusion && !context_.is_busy(&Stream::may_be_waiting) && !context_.has_foreign_waits();
  return is_safe || !was_filled_.load() ? make_stream(kind) : nullptr;
}

void StreamPool::refill() try {
  if (const std::scoped_lock lock(mutex_); spares_.size() >= kFewestSpares) {
    return;
  }
  const ContextScope scope(context_.gpu.context);
  call_if_nothing_waits(context_, [this] {
    const std::scoped_lock lock(mutex_);
    for (const Kind kind{context_.gpu.bottom_priority, false};
         spares_.size() < kRefilledSpares + kRoomForGraphs;) {
      spares_.push_back({make_stream(kind), kind});
    }
    for (; spares_.size() > kRefilledSpares; spares_.pop_back()) {
      driver().cuStreamDestroy(spares_.back().stream);
    }
    was_filled_.store(true);
  });
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): take() reports it, if it matters.
}

}  // namespace ringlane::cuda

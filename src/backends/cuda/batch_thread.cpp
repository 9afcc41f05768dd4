#include "backends/cuda/batch_thread.hpp"

#include "backends/cuda/context.hpp"
#include "backends/cuda/stream.hpp"
#include "base/thread.hpp"

namespace ringlane::cuda {

void BatchThread::wake() {
  std::call_once(started_, [this] { thread_ = start_thread("batches", [this] { run(); }); });
  bell_.ring();
}

void BatchThread::stop() {
  std::call_once(started_, [] {});
  stopping_.store(true);
  bell_.ring();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void BatchThread::run() {
  const ContextScope scope(context_.gpu.context);
  for (u32 passes = 1;; ++passes) {
    const u32 ticket = bell_.ticket();
    if (stopping_.load()) {
      return;
    }
    std::int64_t sleep_ns = detail::kNever;
    try {
      const auto lock = context_.lock_streams();
      for (Stream* stream : context_.streams()) {
        sleep_ns = std::min(sleep_ns, stream->serve(detail::now_ns()));
      }
    } catch (const Error& error) {
      context_.set_fault(error.what());
      return;
    }
    // If there are more threads than cores, the submitter may need this one.
    constexpr u32 kPassesPerYield = 256;
    if (sleep_ns != 0) {
      bell_.sleep(ticket, sleep_ns);
    } else if (passes % kPassesPerYield == 0) {
      std::this_thread::yield();
    } else {
      detail::relax();
    }
  }
}

}  // namespace ringlane::cuda

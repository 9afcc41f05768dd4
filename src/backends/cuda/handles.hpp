// Owners of the driver's streams, events and graphs. Destroying one does not block.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/driver.hpp"

namespace ringlane::cuda {

template <class Handle, auto Driver::* kDestroy>
struct Destroyer {
  void operator()(Handle handle) const { (driver().*kDestroy)(handle); }
};

using StreamHandle = std::unique_ptr<CUstream_st, Destroyer<CUstream, &Driver::cuStreamDestroy>>;
using GraphHandle = std::unique_ptr<CUgraph_st, Destroyer<CUgraph, &Driver::cuGraphDestroy>>;

/// A `blocking` stream synchronises with the legacy default stream.
inline StreamHandle make_stream_handle(const Gpu& gpu, int priority, bool blocking = false) {
  const ContextScope scope(gpu.context);
  CUstream stream = nullptr;
  check(driver().cuStreamCreateWithPriority(
            &stream, blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING, priority),
        "make a stream");
  return StreamHandle(stream);
}

using Event = std::shared_ptr<CUevent_st>;

/// Events are reused, since making one takes as long as recording it. Thread-safe. It must outlive
/// them, and leaves them to the context's end.
class EventPool {
 public:
  /// Needs the context current. Throws Error.
  Event record(CUstream stream) {
    CUevent made = nullptr;
    if (const std::scoped_lock lock(mutex_); !free_.empty()) {
      made = free_.back();
      free_.pop_back();
    }
    if (made == nullptr) {
      check(driver().cuEventCreate(&made, CU_EVENT_DISABLE_TIMING), "make an event");
    }
    Event event(made, [this](CUevent done) {
      const std::scoped_lock lock(mutex_);
      free_.push_back(done);
    });
    check(driver().cuEventRecord(made, stream), "record an event");
    return event;
  }

 private:
  std::mutex mutex_;
  std::vector<CUevent> free_;
};

}  // namespace ringlane::cuda

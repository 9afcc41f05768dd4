// The driver's events, which are reused.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/driver.hpp"

namespace ringlane::cuda {

using Event = std::shared_ptr<CUevent_st>;

/// Later work in the stream waits for it. Needs the context current. Throws Error.
inline void wait_for(CUstream stream, void* event) {
  check(driver().cuStreamWaitEvent(stream, static_cast<CUevent>(event), 0),
        "make a CUDA stream wait");
}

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

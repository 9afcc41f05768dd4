#include "backends/cuda/stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cuda/traffic.hpp"

namespace ringlane::cuda {
namespace {

constexpr std::string_view kReportAction = "enqueue a task's completion";

// By default the write follows a fence at system scope.
CUresult write_word(CUstream stream, std::uint64_t* word, std::uint64_t value) {
  return driver().cuStreamWriteValue64(stream, device_pointer(word), value,
                                       CU_STREAM_WRITE_VALUE_DEFAULT);
}

// CUDA's default is its lowest priority, and the highest is the executor's.
int stream_priority(const Gpu& gpu, Priority priority) {
  const int steps_up = static_cast<int>(Priority::low) - static_cast<int>(priority);
  return std::clamp(gpu.bottom_priority - steps_up,
                    std::min(gpu.top_priority + 1, gpu.bottom_priority), gpu.bottom_priority);
}

bool is_busy(CUstream stream) {
  const IgnoreCaptures ignore;
  return driver().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
}

/// A second stream, for another's reports. A write between two kernels delays the second by 3 us,
/// and an event does not.
class Relay {
 public:
  Relay(const Gpu& gpu, int priority) : context_(gpu.context), stream_(gpu, priority) {
    check(driver().cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "make an event");
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    const ContextScope scope(context_);
    driver().cuEventDestroy(event_);
  }

  /// Returns its stream, which now waits for what is in the other.
  [[nodiscard]] CUstream follow(CUstream other) const {
    check(driver().cuEventRecord(event_, other), kReportAction);
    check(driver().cuStreamWaitEvent(stream_.get(), event_, 0), kReportAction);
    return stream_.get();
  }

 private:
  CUcontext context_;
  StreamHandle stream_;
  CUevent event_ = nullptr;
};

class LaunchStream final : public detail::Stream {
 public:
  LaunchStream(const Gpu& gpu, const Services& services, std::uint32_t workers, Priority priority)
      : gpu_(gpu),
        services_(services),
        workers_(workers),
        priority_(stream_priority(gpu, priority)),
        stream_(gpu, priority_) {
    traffic::add(gpu_.context, stream_.get());
  }

  ~LaunchStream() override {
    traffic::remove(stream_.get());
    // The stream is idle, but it is here that the driver prints what kernels gave to printf.
    const ContextScope scope(gpu_.context);
    const IgnoreCaptures ignore;
    driver().cuStreamSynchronize(stream_.get());
  }

  void launch(const detail::LoadedKernel& kernel, const Launch& launch,
              std::span<const std::byte> arguments, void* /*task*/) override {
    // Pointers rather than one packed buffer: cooperative launches take nothing else, and the
    // driver may place an over-aligned struct elsewhere than its offset says.
    pointers_.clear();
    for (const Parameter& parameter : kernel.info.parameters) {
      pointers_.push_back(const_cast<std::byte*>(arguments.data()) + parameter.offset_bytes);
    }
    auto* const function = static_cast<CUfunction>(const_cast<void*>(kernel.handle));
    const Dim3& grid = launch.grid;
    const Dim3& block = launch.block;

    const traffic::Pass pass;
    const ContextScope scope(gpu_.context);
    // Streams share the GPU's few queues, where a relay that waits holds others up. That matters
    // little behind kernels that fill the GPU one after another.
    const bool relays = grid.x * grid.y * grid.z >= gpu_.multiprocessors && is_busy(stream_.get());
    if (relays && !relay_) {
      relay_ = std::make_unique<Relay>(gpu_, priority_);
    }
    wants_relay_ = relays;
    CUresult result = CUDA_SUCCESS;
    if (launch.cooperative) [[unlikely]] {
      check_room(kernel.info, function, launch);
      result = driver().cuLaunchCooperativeKernel(function, grid.x, grid.y, grid.z, block.x,
                                                  block.y, block.z, launch.shared_bytes,
                                                  stream_.get(), pointers_.data());
    } else {
      result =
          driver().cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                  launch.shared_bytes, stream_.get(), pointers_.data(), nullptr);
    }
    if (result != CUDA_SUCCESS) [[unlikely]] {
      fail(result,
           fmt::format("launch kernel '{}' with a grid of {}x{}x{}, a block of {}x{}x{} and "
                       "{} bytes of dynamic shared memory",
                       kernel.info.name, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                       launch.shared_bytes));
    }
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    if (size_bytes == 0) {
      return;
    }
    const traffic::Pass pass;
    const ContextScope scope(gpu_.context);
    if (needs_copy_kernel(locate(to, size_bytes), locate(from, size_bytes))) {
      services_.copy(stream_.get(), to, from, size_bytes);
      return;
    }
    check(
        driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), size_bytes, stream_.get()),
        "copy a buffer");
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    const traffic::Pass pass;
    const ContextScope scope(gpu_.context);
    services_.fill(stream_.get(), to, size_bytes, pattern);
  }

  // The two stores take no Pass. They await nothing new, and what they report may be what a kernel
  // that keeps a Standstill waiting needs.
  void store(std::uint64_t* word, std::uint64_t value) override {
    const ContextScope scope(gpu_.context);
    // No report may overtake one that is still in the relay.
    const bool relays =
        std::exchange(wants_relay_, false) || (relayed_ != nullptr && is_busy(relayed_));
    relayed_ = relays ? relay_->follow(stream_.get()) : nullptr;
    check(write_word(relays ? relayed_ : stream_.get(), word, value), kReportAction);
  }

  void store_time(std::uint64_t* word) override {
    const ContextScope scope(gpu_.context);
    services_.store_time(stream_.get(), word);
  }

  // The user's code is about to use the stream on this thread. With no context current, the CUDA
  // runtime would pick the first GPU's.
  [[nodiscard]] NativeStream native() const override {
    CUcontext current = nullptr;
    if (driver().cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == nullptr) {
      driver().cuCtxSetCurrent(gpu_.context);
    }
    return stream_.get();
  }

 private:
  // The driver copies from host to host on the calling thread, once the stream has drained, and
  // refuses a range that spans two pinnings.
  [[nodiscard]] bool needs_copy_kernel(const Region& target, const Region& source) const {
    const auto pinned = [](const Region& region) { return region.kind == Region::Kind::pinned; };
    const auto local = [&](const Region& region) {
      return region.reachable && (pinned(region) || region.ordinal == gpu_.ordinal);
    };
    const auto split = [&](const Region& region) { return pinned(region) && !region.whole; };
    return local(target) && local(source) &&
           ((pinned(target) && pinned(source)) || split(target) || split(source));
  }

  // The driver's own limit counts the executor's multiprocessors, which may never come free.
  void check_room(const KernelInfo& info, CUfunction function, const Launch& launch) const {
    const auto threads = static_cast<int>(launch.block.x * launch.block.y * launch.block.z);
    int each = 0;
    check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, function, threads,
                                                               launch.shared_bytes),
          "work out a kernel's occupancy");
    const std::int64_t multiprocessors = gpu_.multiprocessors - workers_;
    const std::int64_t blocks = launch.grid.x * launch.grid.y * launch.grid.z;
    if (blocks > each * multiprocessors) {
      throw Error(
          ErrorCode::invalid_argument,
          fmt::format("kernel '{}': a cooperative launch needs all its {} blocks running together, "
                      "but only {} fit ({} on each of the {} multiprocessors that the executor "
                      "leaves free); use a smaller grid",
                      info.name, blocks, each * multiprocessors, each, multiprocessors));
    }
  }

  const Gpu& gpu_;
  const Services& services_;
  std::uint32_t workers_;
  int priority_;
  StreamHandle stream_;
  std::unique_ptr<Relay> relay_;
  bool wants_relay_ = false;    // For the report of the last launch.
  CUstream relayed_ = nullptr;  // Its stream, if the last report went there.
  std::vector<void*> pointers_;
};

}  // namespace

std::unique_ptr<detail::Stream> make_stream(const Gpu& gpu, const Services& services,
                                            std::uint32_t workers, Priority priority) {
  return std::make_unique<LaunchStream>(gpu, services, workers, priority);
}

void signal_from(const Gpu& gpu, CUstream stream, std::uint64_t* word) {
  const ContextScope scope(gpu.context);
  check(write_word(stream, word, 1), "follow the given CUDA stream");
}

void hold(const Gpu& gpu, CUstream stream, std::uint64_t* word) {
  constexpr std::string_view kAction = "hold the given CUDA stream";
  const ContextScope scope(gpu.context);
  check(driver().cuStreamWaitValue64(stream, device_pointer(word), 1, CU_STREAM_WAIT_VALUE_GEQ),
        kAction);
  check(write_word(stream, word, 2), kAction);

  CUevent released = nullptr;
  check(driver().cuEventCreate(&released, CU_EVENT_DISABLE_TIMING), kAction);
  const CUresult recorded = driver().cuEventRecord(released, stream);
  traffic::add_hold(gpu.context, released);
  check(recorded, kAction);
}

}  // namespace ringlane::cuda

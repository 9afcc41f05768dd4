// What all of ringlane's streams in one CUDA context share.
#pragma once

#include <shared_mutex>

#include "backends/cuda/event_pool.hpp"
#include "backends/cuda/linker.hpp"
#include "backends/cuda/services.hpp"
#include "backends/cuda/stream_pool.hpp"
#include "base/service_thread.hpp"

namespace ringlane::cuda {

class Stream;

/// Every Device of one GPU has the same one, and so does the interposer. Thread-safe.
class Context final : private detail::Allocator {
 public:
  /// Makes it on first use, which loads a module. Throws Error.
  static std::shared_ptr<Context> of(CUcontext context);
  /// Null if it has not been made.
  static std::shared_ptr<Context> find(CUcontext context);
  static std::vector<std::shared_ptr<Context>> all();
  static std::vector<std::shared_ptr<Context>> all_even_if_reset();
  /// The driver is about to destroy the context, and with it all that we have there.
  static void forget(CUcontext context);

  explicit Context(CUcontext context);

  // Its streams.

  void add(Stream& stream);
  void remove(Stream& stream);
  /// While this is held, streams() stays as it is.
  [[nodiscard]] std::shared_lock<std::shared_mutex> lock_streams() {
    return std::shared_lock(streams_mutex_);
  }
  [[nodiscard]] const std::vector<Stream*>& streams() const { return streams_; }
  /// Ends the runs of the streams for which `filter` holds, and gives CUDA what is pending in them.
  /// Returns whether any had something.
  bool flush_streams(const std::function<bool(const Stream&)>& filter = nullptr);

  // Sharing the GPU between them.

  /// Whether so many workers or blocks can keep other work from starting.
  [[nodiscard]] bool is_wide(u64 blocks) const { return 2 * blocks > gpu.multiprocessors; }
  /// Kernels that may wait hold much of the GPU, and what they wait for must find room.
  [[nodiscard]] bool is_crowded() const {
    return is_wide(waiting_blocks.load(std::memory_order_relaxed));
  }
  /// The executor of the tasks that kernels submit needs an empty multiprocessor, and until it has
  /// one, no later kernel starts that has no higher priority. So while kernels that wait may leave
  /// none, launches get this attribute: they may be what those are waiting for.
  [[nodiscard]] std::optional<CUlaunchAttribute> priority_override() const {
    if (!has_children.load(std::memory_order_relaxed) || !is_crowded()) [[likely]] {
      return std::nullopt;
    }
    return CUlaunchAttribute{CU_LAUNCH_ATTRIBUTE_PRIORITY, {}, {.priority = gpu.top_priority}};
  }
  [[nodiscard]] bool has_room_for_run(bool stays);
  /// A stream that has gone quiet does not see that its run or its waiting kernel has ended. This
  /// has them look, at most once a millisecond.
  void tidy_streams();
  void count_run(u32 workers, int change);
  /// Something is about to be launched, in `stream` unless that is null. Ends the other streams'
  /// wide runs, or with `any`, all.
  void recall_runs(const Stream* stream = nullptr, bool any = false);

  void count_launch() {
    if (!has_launched_enough()) {
      launches_.fetch_add(1, std::memory_order_relaxed);
    }
  }
  [[nodiscard]] bool has_launched_enough() const {
    return launches_.load(std::memory_order_relaxed) >= executor::kPlainLaunches;
  }

  // Memory.

  /// Zeroed by a launch in `stream`. Needs the context current.
  detail::Block make_run_state(CUstream stream);
  /// Allocates now what a first run would wait for.
  void prepare_for_runs();
  /// Keeps `owner` until the work now in the stream has ended. Needs the context current.
  void release_after(CUstream stream, std::shared_ptr<void> owner, bool may_wait = false);
  /// Whether a stream for which `filter` holds has work running or queued. Asks the driver.
  [[nodiscard]] bool is_busy(const std::function<bool(const Stream&)>& filter = nullptr);
  /// Whether a stream that is not ours waits for a task.
  [[nodiscard]] bool has_foreign_waits();
  /// Whether a kernel is running that we know nothing of. One thread at a time calls it, once our
  /// own have ended. It errs towards true.
  bool probe_foreign_kernels();
  /// What that last found.
  [[nodiscard]] bool has_foreign_kernel() const {
    return abi::load<abi::Order::relaxed>(foreign_kernel_.as<u64>()) != 0;
  }
  static bool has_any_foreign_kernel() {
    return std::ranges::any_of(all(), &Context::has_foreign_kernel);
  }

  // Its end.

  /// Something that was accepted could not be done, so nothing after it may count as done.
  void set_fault(const std::string& cause);
  [[nodiscard]] bool has_fault() const { return has_fault_.load(std::memory_order_relaxed); }
  /// Asks the driver.
  [[nodiscard]] std::optional<std::string> fault();
  /// Whether the program has reset the GPU, and with it all that this holds. all() leaves it out.
  [[nodiscard]] bool was_reset() const;
  /// Ends its threads.
  void stop();

  const Gpu gpu;
  std::atomic<int> devices{0};           ///< Each Device counts itself, and forbids a reset.
  std::atomic<bool> is_retained{false};  ///< A Device has kept it for the life of the process.
  detail::BlockPool host_pool{*this, Memory::host};
  detail::BlockPool device_pool{*this, Memory::device};
  EventPool events;
  StreamPool stream_pool{*this};
  Services services{gpu};
  Linker linker{*this};
  /// Issues pending launches, and renews the runs of warm queues. A submitter leaves launches
  /// pending only while this polls its stream, so nothing waits for a later call.
  detail::ServiceThread batch_thread{"batches", [this] { serve_streams(); }};
  /// If that cannot run beside a submitter, it takes only what the driver has no room for.
  const bool has_spare_core = detail::usable_cores() > 1;
  /// Of the kernels that may be waiting: those of the largest in each stream.
  std::atomic<u64> waiting_blocks{0};
  /// Held shared to give the driver a command that may wait, and alone by call_if_nothing_waits().
  std::shared_mutex unproven_work_mutex;
  std::atomic<bool> has_children{false};  ///< A kernel has been given a queue.

 private:
  struct Release {
    Event event;
    std::shared_ptr<void> owner;
    bool may_wait;
  };

  void* allocate(std::size_t size_bytes, Memory memory) override;
  void release(void* address, std::size_t size_bytes, Memory memory) noexcept override;
  void serve_streams();
  void release_ended();

  const u64 id_;
  std::shared_mutex streams_mutex_;
  std::vector<Stream*> streams_;
  std::atomic<std::int64_t> tidied_ns_{0};
  std::atomic<int> open_runs_{0};
  std::atomic<int> wide_runs_{0};
  std::atomic<u32> launches_{0};
  std::atomic<bool> has_fault_{false};
  std::chrono::milliseconds probe_patience_{1};
  StreamHandle probe_stream_;
  detail::Block foreign_kernel_ = host_pool.allocate_zeroed(sizeof(u64));

  std::mutex mutex_;  // Guards the next two.
  std::vector<Release> releases_;
  std::optional<std::string> fault_;
};

}  // namespace ringlane::cuda

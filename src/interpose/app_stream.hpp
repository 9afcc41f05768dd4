// One of the application's streams.
#pragma once

#include "backends/cuda/context.hpp"
#include "backends/cuda/stream.hpp"
#include "interpose/call.hpp"

namespace ringlane::interpose {

class AppContext;

/// Whether some streams can have work that we passed to the driver, and so know nothing of.
/// Thread-safe.
class Coverage {
 public:
  /// Call it once the driver has the work.
  void note_passed_call() { ++passed_; }
  /// Take it before the driver waits for the streams, and give it to note_synchronized() after.
  [[nodiscard]] u64 stamp() const;
  void note_synchronized(u64 stamp) { synchronized_.store(stamp); }
  /// Whether all that is left in the streams is tasks.
  [[nodiscard]] bool has_only_tasks() const { return synchronized_.load() == stamp(); }

 private:
  std::atomic<u64> passed_{1};
  std::atomic<u64> synchronized_{0};
};

/// Thread-safe.
class AppStream {
 public:
  AppStream(AppContext& owner, CUstream stream, bool blocks)
      : context(owner), handle(stream), is_blocking(blocks) {}

  [[nodiscard]] bool is_legacy() const { return handle == CU_STREAM_LEGACY; }

  /// Null until it has had some launches.
  [[nodiscard]] cuda::Stream* engine() const { return engine_.load(std::memory_order_acquire); }
  /// If it cannot, the process steps aside.
  void make_engine();
  void drop_engine();
  /// Whether its work may become tasks now.
  [[nodiscard]] bool takes_tasks() const;
  void note_passed_launch();

  /// Calls `add` with the engine locked, in the order that CUDA gives the default stream.
  template <class Add>
  void add_task(Add add) {
    const Turn turn(*this);
    add(*engine());
  }

  /// Whether synchronising this stream also waits for `stream`.
  [[nodiscard]] bool includes(const cuda::Stream& stream) const {
    return &stream == engine() || (is_legacy() && stream.is_blocking());
  }
  /// Whether the legacy stream has had work since this blocking one has. CUDA makes this one wait
  /// for that work, of which its own tasks then say nothing.
  [[nodiscard]] bool is_behind_legacy() const;
  /// Flushes it, and the streams that CUDA orders with it. Returns whether any had something.
  bool flush_related();
  void note_passed_call();

  AppContext& context;
  const CUstream handle;
  const bool is_blocking;  ///< The legacy stream is too.
  /// The legacy stream's includes the blocking streams.
  Coverage coverage;
  /// When a wait was last answered without the driver, unless it has been given work since.
  std::atomic<std::int64_t> elided_ns{0};
  std::atomic<u64> last_kernel{0};  ///< The engine's value.
  /// A kernel since the last wait may have called printf.
  std::atomic<bool> may_have_printed{false};

 private:
  class Turn {
   public:
    explicit Turn(AppStream& stream);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    AppStream& stream_;
  };

  void note_work();

  std::once_flag made_engine_;
  std::unique_ptr<cuda::Stream> engine_owner_;
  std::atomic<cuda::Stream*> engine_{nullptr};
  std::atomic<u32> passed_launches_{0};
  // How often the legacy stream had been given work, when this one last was. Relaxed: the
  // application orders the calls whose order matters.
  std::atomic<u64> legacy_work_{0};
};

}  // namespace ringlane::interpose

// A stream's launches, from when they are submitted until the GPU is seen to have run them.
#pragma once

#include <deque>

#include "backends/cuda/batch_planner.hpp"
#include "backends/cuda/event_pool.hpp"
#include "backends/cuda/kernel_graph.hpp"
#include "base/wait.hpp"

namespace ringlane::cuda {

class Context;

/// A launch is *pending* until it is *issued* to the driver, alone or in a batch. Submitters append
/// under the stream's lock, and whoever issues holds `mutex`, which is taken second. So a submitter
/// does not wait for the driver calls of the batch thread.
///
/// The stream's word is moved on by the host, when it finds that an event has happened or that the
/// stream is idle. Nothing is written for each launch, since that would delay the next by 3 us.
class LaunchPath {
 public:
  struct Hints {
    bool marks_first = false;  ///< It may take long, so an event goes before it.
    /// It and the next launches, this many in all, are a measurement and must be one graph.
    u8 together = 0;
    bool is_first = false;      ///< The stream is idle, and the program has earned its graphs.
    bool is_dependent = false;  ///< A batch may use its Kernel::dependent.
  };

  LaunchPath(Context& context, CUstream stream, u64* word)
      : context_(context), stream_(stream), word_(word) {}

  // These need the stream's lock.

  /// `value` is what the stream has reached once the launch has ended.
  void append(const Call& call, u64 value, Hints hints);
  /// A run has been closed at `value`. Nothing is pending while one is open.
  void note_resident(u64 value) { issued_.store(value, std::memory_order_release); }
  /// Needs `mutex` too. Lets issue_next() see what has been appended, once it is through the rest.
  void take_pending();

  // These need `mutex` and the context current, and throw Error.

  /// Issues one launch or one batch. Returns false if it has taken none.
  bool issue_next();
  /// Makes a graph by `make`, if call_if_nothing_waits() allows. With `is_patient`, it may first
  /// wait a while for the stream to drain.
  bool try_make_graph(const std::function<void()>& make, bool is_patient);
  /// Whether the driver can take more without blocking.
  bool has_room();
  /// Something else was put in the stream, which has reached `value` once that has ended.
  void note_issued(u64 value);
  [[nodiscard]] bool has_taken() const { return next_ < taken_.list.size(); }
  /// An event that happens when the stream reaches `value`, which is issued; or a little later.
  Event event_for(u64 value);
  void poll_events();
  [[nodiscard]] bool has_event_for(u64 value) const {
    return !marks_.empty() && marks_.back().value >= value;
  }
  /// Before a module is unloaded.
  void drop_graphs();

  // Any thread may call these.

  /// Counts appended launches; it is on a cache line of its own, for the batch thread to poll.
  [[nodiscard]] u64 appended() const { return appended_.load(std::memory_order_acquire); }
  [[nodiscard]] u64 pending() const { return appended() - issued_calls_.load(); }
  [[nodiscard]] u64 issued() const { return issued_.load(std::memory_order_acquire); }
  [[nodiscard]] bool has_events() const { return has_marks_.load(std::memory_order_acquire); }
  /// Hold this while giving the driver commands up to `value` that are not known to end by
  /// themselves.
  [[nodiscard]] std::shared_lock<std::shared_mutex> admit_unproven(u64 value);
  [[nodiscard]] u64 last_unproven() const { return last_unproven_.load(std::memory_order_relaxed); }
  /// As has_room() last found.
  [[nodiscard]] bool was_full() const { return was_full_.load(std::memory_order_relaxed); }
  /// The stream is known to have reached `value`.
  void publish(u64 value);

  detail::SpinLock mutex;

 private:
  struct Launch {
    Kernel* kernel;
    Extents extents;
    Hints hints;
    std::size_t offset;  // Of its arguments.
    u64 value;
  };
  struct Launches {
    std::vector<Launch> list;
    std::vector<std::byte> arguments;
  };
  struct Mark {
    u64 value;
    u64 load;  // How much had been issued.
    Event event;
  };

  [[nodiscard]] Call call_at(std::size_t index) const;
  std::pair<KernelGraph*, std::size_t> try_prepare_batch();
  KernelGraph* try_prepare_chain(std::unique_ptr<KernelGraph>& chain, std::size_t count,
                                 bool is_patient, bool is_dependent = false);
  void mark();

  Context& context_;
  CUstream stream_;
  u64* word_;

  Launches filling_;
  alignas(64) std::atomic<u64> appended_{0};

  alignas(64) Launches taken_;
  std::size_t next_ = 0;  // In taken_.
  std::atomic<u64> issued_calls_{0};
  std::atomic<u64> issued_{0};
  // Estimated entries of the driver's queue: issued, known to be complete, and before the last
  // event.
  u64 load_ = 0;
  u64 completed_load_ = 0;
  u64 marked_load_ = 0;
  std::deque<Mark> marks_;
  std::atomic<bool> has_marks_{false};
  std::atomic<bool> was_full_{false};
  std::atomic<u64> last_unproven_{0};
  u32 drains_ = 0;  // That have been waited for since the graphs were last dropped.

  struct Batches {
    BatchPlanner planner;
    std::array<std::unique_ptr<KernelGraph>, executor::kMaxChains> chains;
  };
  std::array<Batches, 2> batches_;  // Plain and dependent.
  std::vector<u64> row_;
  std::unique_ptr<KernelGraph> measuring_chain_;
};

}  // namespace ringlane::cuda

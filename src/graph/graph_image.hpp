#pragma once

#include "graph/graph_state.hpp"

namespace ringlane::detail {

class GraphShape;
struct Stitch;

/// A graph as the executor runs it, in device memory.
///
/// Each longest chain of nodes becomes a strand, which one worker runs like an ordered queue. A
/// strand ends in forks that count arrivals at the strands after it. A wait becomes a small lane,
/// so that it holds no worker, and what the executor cannot perform becomes a call to the host.
/// A graph of small kernels alone is woven instead; see graph_weave.hpp.
class GraphImage {
 public:
  /// What a call names.
  struct Site {
    GraphImage* image;
    u32 node;
    const Slot* next;
  };

  /// Throws Error for a cycle.
  explicit GraphImage(GraphState& graph);
  GraphImage(const GraphImage&) = delete;
  GraphImage& operator=(const GraphImage&) = delete;
  ~GraphImage();

  /// The packet that starts a run.
  [[nodiscard]] Packet launcher(u8 flags = 0) const;
  [[nodiscard]] protocol::Wait end_of(u64 run) const;
  /// Whether the slot is one of its own, or starts a lane that its kernels submit to.
  [[nodiscard]] bool contains(const void* slot) const;
  [[nodiscard]] const std::vector<Await>& waits() const { return waits_; }
  [[nodiscard]] bool sends_messages() const { return sends_messages_; }
  /// Whether it can come to have work that no host thread hears of.
  [[nodiscard]] bool stirs_unseen() const { return !waits_.empty() || has_children_; }
  /// Keeps its host and native nodes alive. Null if it has none.
  [[nodiscard]] std::shared_ptr<const void> functions() const { return functions_; }

  // For the thread that submits.

  /// Whether the node can become `work` without building the image again.
  [[nodiscard]] bool can_patch(u32 node, const KernelWork& old, const KernelWork& work) const;
  /// A strand that applies the run's changes and its repetition, and then starts the graph. Empty
  /// if there is nothing to apply.
  [[nodiscard]] Block make_prologue(const GraphWork& run, u64 rounds) const;
  /// Adds a run's kernels to Device::report.
  void count_run() const;
  /// Whether a run has failed, which may leave it without patches or half way.
  [[nodiscard]] bool broken() const { return broken_.load(); }

  // Under the engine's lock.

  [[nodiscard]] const WorkPtr& work(u32 node) const { return (*works_)[node]; }
  [[nodiscard]] std::vector<std::string> kernel_names() const;
  [[nodiscard]] RecordPtr current_run() const { return runs.empty() ? nullptr : runs.front(); }
  /// Takes over the changes of the runs up to this one, which has started.
  void catch_up(Record& run);
  void forget(Record& run);
  void fail(const CausePtr& cause);
  void abort();

  std::deque<RecordPtr> runs;  ///< That have not retired, in order.

 private:
  class Builder;
  class Staging;

  struct Census {
    std::shared_ptr<const KernelState> kernel;
    Reason reason;
    u64 nodes;
  };
  /// Where a resident kernel lies.
  struct Place {
    static constexpr u32 kNowhere = ~0U;
    u32 slot = kNowhere;
    u32 arguments = 0;  ///< A slot, if they are large.
    Reason reason = Reason::fits;
    protocol::Bundle bundle{};
    bool plain = true;  ///< It was given no queue.
  };

  [[nodiscard]] const Slot* start() const { return slots_ + start_; }
  [[nodiscard]] protocol::RunControl* control() const { return memory_.as<protocol::RunControl>(); }

  void admit(std::size_t lanes, u64 width);
  void lay_out_strands(const GraphShape& shape);
  void lay_out_woven(const std::vector<std::vector<Stitch>>& weave);
  void describe_lane(const std::vector<Stitch>& lane, const u64* progress, u32 first_slot,
                     std::vector<Packet>& packets);
  void describe(Packet& packet, u32 node, const Work& kernel) const;

  std::shared_ptr<DeviceState> device_;
  std::shared_ptr<std::vector<WorkPtr>> works_;
  std::shared_ptr<std::vector<WorkPtr>> functions_;
  std::vector<Place> places_;
  std::deque<Site> sites_;
  std::vector<Await> waits_;
  std::vector<std::shared_ptr<SignalState>> updated_;
  std::vector<Census> censuses_;
  std::vector<u32> lanes_;
  u64 width_ = 0;
  Block memory_;  // The RunControl, the arrivals, and the slots.
  Slot* slots_ = nullptr;
  u32 slot_count_ = 0;
  u32 start_ = 0;
  bool woven_ = false;
  bool sends_messages_ = false;
  bool has_children_ = false;
  std::atomic<bool> broken_{false};
};

}  // namespace ringlane::detail

// A graph's segment on a GPU.
#pragma once

#include "backends/cuda/context.hpp"
#include "backends/cuda/kernel_graph.hpp"
#include "backends/cuda/schedule.hpp"
#include "graph/levels.hpp"

namespace ringlane::cuda {

/// It runs in the same three ways as tasks do. A small one is added to the stream node by node. Any
/// other is a CUDA graph or a static schedule for the executor, whichever is measured to be
/// quicker.
class Segment final : public detail::Segment {
 public:
  /// Whether the work is one kernel, or nothing.
  static bool takes(const detail::Work& work);

  Segment(Context& context, const detail::SegmentPlan& plan);

  /// Needs the stream's lock.
  detail::Reason enqueue(const detail::SegmentRun& run, Stream& stream);

  bool try_prepare() override;
  [[nodiscard]] u64 most_rounds(bool tests) const override;
  [[nodiscard]] bool has_stopped() const override {
    return has_tested_ && schedule_->has_stopped();
  }

 private:
  /// What a round takes in each way. Streams' stopwatches share it.
  struct Times {
    Estimate as_graph;
    Estimate as_schedule;
  };

  /// What holds for all of the nodes.
  struct Survey {
    bool is_brief = true;
    bool is_forced_resident = true;
    bool is_opaque = false;
    std::optional<detail::Reason> obstacle;  // To a schedule.
    u64 waiting_blocks = 0;
  };

  void set_node(u32 node, const detail::WorkPtr& work);
  void apply(const detail::NodeChanges& changes, Stream& stream);
  void take_survey();
  [[nodiscard]] bool prefers_schedule(u32 round_bonus_ns) const;
  detail::Reason run_inline(u64 rounds, Stream& stream);
  [[nodiscard]] bool needs_graph() const;
  bool suits_dependent_launch();
  void make_graph(bool is_dependent);
  void run_graph(u64 rounds, Stream& stream);
  bool try_run_schedule(const detail::SegmentRun& run, Stream& stream);

  Context& context_;
  detail::SegmentPlan plan_;
  detail::Levels levels_;
  std::vector<std::optional<OwnedCall>> calls_;  // By node.
  Survey survey_;                                // Kept once it cannot change by itself.
  bool is_survey_final_ = false;

  std::unique_ptr<KernelGraph> graph_;
  std::unique_ptr<Schedule> schedule_;
  std::shared_ptr<Times> times_ = std::make_shared<Times>();
  u64 runs_ = 0;
  bool has_tried_dependent_ = false;
  bool has_tested_ = false;  // The schedule ran last, and tested a signal.
};

}  // namespace ringlane::cuda

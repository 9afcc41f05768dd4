// A graph, compiled for its device.
#pragma once

#include "graph/partition.hpp"
#include "graph/segment.hpp"

namespace ringlane::detail {

class GraphState;

/// Runs never overlap, and only the present one changes it. It is a resource so that it outlasts
/// them, and it keeps the nodes' own resources alive.
class Executable : public Resource {
 public:
  /// A part that is submitted as one task.
  struct Unit {
    /// A segment's nodes, or the one node that the host has to see to.
    SegmentPlan plan;
    bool is_segment = false;
    std::vector<u32> predecessors;  ///< Earlier units.
    std::unique_ptr<Segment> segment;
    std::vector<std::shared_ptr<SignalState>> signals;  ///< That its nodes may change.
    /// How many of its nodes run each kernel, for Device::report.
    std::vector<std::pair<const KernelState*, u64>> kernels;
  };

  /// Throws Error, with the names of its nodes, for a cycle.
  explicit Executable(const GraphState& graph);

  [[nodiscard]] const std::vector<Unit>& units() const { return units_; }
  [[nodiscard]] bool is_one_segment() const { return units_.size() == 1 && units_[0].is_segment; }
  /// Whether each node is a task, only because a segment could not be prepared.
  [[nodiscard]] bool is_provisional() const { return is_provisional_; }

  /// Whether a node can be given this work without compiling the graph again.
  [[nodiscard]] bool can_change(u32 node, const Work& work) const;
  /// Gives nodes outside segments their changes. Returns those for each unit's segment.
  std::vector<NodeChanges> distribute(const NodeChanges& changes);

  /// Adds rounds of a unit's segment to the stream, whose lock the caller holds.
  Path enqueue(u32 unit, const SegmentRun& run, Stream& stream);

 private:
  struct Location {
    u32 unit;
    u32 index;
  };

  bool try_divide(std::span<const WorkPtr> nodes, const GraphShape& shape,
                  const std::vector<bool>& fits);

  bool is_provisional_ = false;
  std::vector<Unit> units_;
  std::vector<Location> locations_;  // By node.
  std::vector<bool> fitted_;         // By node: whether it fitted in a segment.
};

/// Submits the units of the operation's GraphWork as ordinary tasks, round after round, and then
/// finishes the operation.
void run_graph(const OperationPtr& operation, Wakeups& wakeups);

}  // namespace ringlane::detail

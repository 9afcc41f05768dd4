#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "graph/executable.hpp"
#include "runtime/operation.hpp"

namespace ringlane::detail {

/// What stands behind a Graph.
class GraphState {
 public:
  explicit GraphState(std::shared_ptr<DeviceOwner> device) : owner_(std::move(device)) {}

  [[nodiscard]] DeviceState& device() const;
  [[nodiscard]] const std::vector<WorkPtr>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Edge>& edges() const { return edges_; }
  /// The name that it was given, or its work's with its number.
  [[nodiscard]] std::string name_of(u32 node) const;

  /// Each throws Error for a node that the graph lacks, or of the wrong kind.
  Node add(WorkPtr work);
  template <std::convertible_to<Work> T>
  Node add(T&& work) {
    return add(std::make_shared<const Work>(std::forward<T>(work)));
  }
  void add_edge(Node from, Node to);
  /// A recorded task said that it uses the buffer, so each run counts among its tasks.
  void declare(const std::shared_ptr<BufferState>& buffer);
  [[nodiscard]] const std::set<std::shared_ptr<BufferState>>& declared() const { return declared_; }
  void set_name(Node node, std::string name);
  [[nodiscard]] const KernelWork& kernel(Node node) const;
  void replace(Node node, KernelWork work);

  /// Gives the operation the work of one run, compiling the graph if need be, and submits it.
  /// Throws Error for a cycle.
  Timepoint run(const OperationPtr& operation, const Repeat& repeat);

  /// For Graph::node.
  std::shared_ptr<Timeline> recording;
  std::unordered_map<u32, u32> main_nodes;  ///< By the last node of a submission that made several.

 private:
  void check(Node node) const;
  void count_resources(const Work& work, int change);

  std::shared_ptr<DeviceOwner> owner_;
  std::vector<WorkPtr> nodes_;
  std::vector<Edge> edges_;
  std::unordered_map<u32, std::string> names_;
  std::set<std::shared_ptr<BufferState>> declared_;
  std::map<const Resource*, std::int64_t> resources_;  // How often the nodes use each.

  std::shared_ptr<Executable> executable_;  // Null if it has to be compiled.
  std::vector<u32> changed_;                // Since the last run.
  std::deque<Timepoint> runs_;              // From the first that may not be over.
  u64 provisional_runs_ = 0;
};

[[noreturn]] void refuse_graph(const std::string& why);

/// Throws Error for a task that was only recorded.
void refuse_if_recorded(const Timepoint& task);

/// Turns submissions into a graph's nodes, for Queue::record.
class Recorder {
 public:
  Recorder(GraphState& graph, bool ordered);

  Task add(Submission&& submission);
  /// Adds all of another graph's nodes as one submission.
  Task add(const GraphState& inner, const Submission& submission);
  Task so_far();

 private:
  void check(const Submission& submission) const;
  /// Makes `entry` wait for all that the submission does, and its updates follow `exit`.
  Task surround(Node entry, Node exit, const Submission& submission);

  GraphState& graph_;
  bool ordered_;
  std::vector<Node> ends_;  // Of the submissions that so_far() has to follow.
  std::map<std::shared_ptr<BufferState>, Dataflow<u32>> dataflow_;
};

}  // namespace ringlane::detail

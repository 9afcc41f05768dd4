#pragma once

#include <unordered_map>

#include "runtime/record.hpp"

namespace ringlane::detail {

struct Edge {
  u32 from;
  u32 to;
};

/// What stands behind a Graph.
class GraphState {
 public:
  explicit GraphState(std::shared_ptr<DeviceOwner> device) : owner_(std::move(device)) {}
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  ~GraphState();

  [[nodiscard]] DeviceState& device() const;
  [[nodiscard]] const std::vector<WorkPtr>& nodes() const { return *nodes_; }
  /// For an image, which may change them once this has. Copying them takes a locked instruction
  /// each, so that is put off until then.
  [[nodiscard]] std::shared_ptr<std::vector<WorkPtr>> lend_nodes();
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
  void set_name(Node node, std::string name);
  [[nodiscard]] const KernelWork& kernel(Node node) const;
  void replace(Node node, KernelWork work);

  /// Submits one run, first building or patching the image. Throws Error for a cycle.
  Task run(QueueState& queue, const Repeat& repeat, Submission&& submission);

  /// For Graph::node.
  std::shared_ptr<Completion> recording;
  std::unordered_map<u32, u32> main_nodes;  ///< By the last node of a submission that made several.

 private:
  void check(Node node) const;
  std::vector<WorkPtr>& own_nodes();
  void reconsider_routes();

  std::shared_ptr<DeviceOwner> owner_;
  std::shared_ptr<std::vector<WorkPtr>> nodes_ = std::make_shared<std::vector<WorkPtr>>();
  bool nodes_lent_ = false;
  std::vector<Edge> edges_;
  std::unordered_map<u32, std::string> names_;

  std::shared_ptr<GraphImage> image_;  // Null if it has to be built.
  std::vector<u32> changed_;           // Since the last run.
  u64 image_runs_ = 0;
  u64 all_runs_ = 0;
  std::deque<Task> runs_;  // From the first that may not have ended.
};

/// Turns submissions into a graph's nodes, for Queue::record.
class Recorder {
 public:
  Recorder(GraphState& graph, const QueueState& queue);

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

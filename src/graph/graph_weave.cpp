#include "graph/graph_weave.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

constexpr u32 kMaxLanes = 16;
/// One worker waits for the run in its queue, and one is the lookout.
constexpr u32 kOtherWorkers = 2;
/// One of a worker's warps tests its lane's waits.
constexpr u32 kWatchingWarps = 1;

class Loom {
 public:
  Loom(const GraphState& graph, const GraphShape& shape, u32 max_lanes)
      : graph_(graph), shape_(shape), executor_(graph.device().shape), nodes_(shape.source()) {
    find_levels();
    list_predecessors();
    assign_lanes(max_lanes);
  }

  [[nodiscard]] bool is_chain() const { return widest_ <= 1; }

  Weave weave() && {
    std::vector<u32> order(shape_.order().begin() + 1, shape_.order().end() - 1);
    const auto level_of = [&](u32 node) { return nodes_[node].level; };
    for (auto next = order.begin(); next != order.end();) {
      const auto end = std::ranges::upper_bound(next, order.end(), level_of(*next), {}, level_of);
      const auto place_of = [&](u32 node) { return std::pair(nodes_[node].lane, form_of(node)); };
      if (!std::ranges::is_sorted(next, end, {}, place_of)) {
        std::ranges::sort(next, end, {}, place_of);
      }
      while (next != end) {
        next += add_bundle({next, end});
      }
    }
    return std::move(lanes_);
  }

 private:
  struct Node {
    u32 level = 0;
    u32 lane = 0;
    u32 ends_path = 0;  // Counted from 1. 0 once a successor has continued it.
    u32 end = 0;        // The position in its lane after its bundle.
    u32 teams = 0;      // How many like it fit on a worker side by side.
    u64 form = 0;
  };

  struct Progress {
    std::array<u32, kMaxLanes> awaited{};  // How far each lane is known to have come.
    std::size_t last_bundle = 0;
  };

  [[nodiscard]] const KernelWork& kernel(u32 node) const {
    return std::get<KernelWork>(*graph_.nodes()[node]);
  }
  [[nodiscard]] u64 form_of(u32 node) const { return nodes_[node].form; }
  [[nodiscard]] std::span<const u32> predecessors_of(u32 node) const {
    return std::span(predecessors_).subspan(offsets_[node], offsets_[node + 1] - offsets_[node]);
  }

  /// GraphShape::order is breadth first, and so already by level.
  void find_levels() {
    std::vector<u32> widths(nodes_.size());
    for (const u32 node : shape_.order()) {
      if (node >= nodes_.size()) {
        continue;
      }
      widest_ = std::max(widest_, ++widths[nodes_[node].level]);
      for (const u32 successor : shape_.successors(node)) {
        if (successor < nodes_.size()) {
          nodes_[successor].level = std::max(nodes_[successor].level, nodes_[node].level + 1);
        }
      }
      find_form(kernel(node));
      nodes_[node].form = last_form_;
      nodes_[node].teams = last_teams_;
    }
  }

  /// Kernels can share a bundle if their forms agree. Most have that of the one before.
  void find_form(const KernelWork& work) {
    if (last_ == nullptr || last_->kernel != work.kernel ||
        last_->launch.block != work.launch.block ||
        last_->launch.shared_bytes != work.launch.shared_bytes) {
      Packet packet{};
      describe_launch(packet, *work.kernel, work.launch, work.route);
      last_ = &work;
      last_form_ = u64{packet.shared_units} << 48U | u64{packet.threads} << 32U |
                   u64{packet.block_x} << 16U | u64{packet.block_y} << 1U |
                   ((packet.flags & abi::kIdleLanes) != 0 ? 1U : 0U);
      last_teams_ = teams_for(packet);
    }
  }

  /// Each node continues the latest path that ends at one of its predecessors. Edges then mostly
  /// lead from earlier paths to later ones, and the longest chain does not cross the lanes twice.
  void assign_lanes(u32 max_lanes) {
    const u32 paths_per_lane = (widest_ + max_lanes - 1) / max_lanes;
    const u32 lanes = (widest_ + paths_per_lane - 1) / paths_per_lane;
    u32 paths = 0;
    for (const u32 node : shape_.order()) {
      if (node >= nodes_.size()) {
        continue;
      }
      Node* latest = nullptr;
      for (const u32 predecessor : predecessors_of(node)) {
        if (nodes_[predecessor].ends_path > (latest != nullptr ? latest->ends_path : 0)) {
          latest = &nodes_[predecessor];
        }
      }
      Node& own = nodes_[node];
      own.lane = latest != nullptr ? latest->lane : paths / paths_per_lane % lanes;
      own.ends_path = latest != nullptr ? std::exchange(latest->ends_path, 0) : ++paths;
    }
    lanes_.resize(lanes);
    for (std::vector<Stitch>& lane : lanes_) {
      lane.reserve(2 * nodes_.size() / lanes);
    }
    progress_.resize(lanes);
  }

  void list_predecessors() {
    offsets_.resize(nodes_.size() + 1);
    for (const Edge edge : graph_.edges()) {
      ++offsets_[edge.to];
    }
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    predecessors_.resize(graph_.edges().size());
    for (const Edge edge : graph_.edges()) {
      predecessors_[--offsets_[edge.to]] = edge.from;
    }
  }

  [[nodiscard]] u32 teams_for(const Packet& packet) const {
    const u64 warps = (packet.threads + kWarp - 1) / kWarp;
    const u64 bytes =
        (packet.shared_units * abi::kSharedUnitBytes + executor_.shared_alignment - 1) /
        executor_.shared_alignment * executor_.shared_alignment;
    return std::min({(executor_.warps - kWatchingWarps) / warps, u64{executor_.blocks},
                     executor_.shared_bytes / std::max<u64>(bytes, 1)});
  }

  /// Bundles the first of these nodes of one level, and returns how many.
  std::ptrdiff_t add_bundle(std::span<const u32> nodes) {
    const Node& head = nodes_[nodes.front()];
    nodes = nodes.first(std::min<std::size_t>(nodes.size(), head.teams));
    nodes = {nodes.begin(), std::ranges::find_if(nodes, [&](u32 node) {
               return nodes_[node].lane != head.lane || nodes_[node].form != head.form;
             })};
    std::vector<Stitch>& lane = lanes_[head.lane];
    Progress& progress = progress_[head.lane];

    u32 needed = 0;  // A bit for each lane that must come further.
    for (const u32 node : nodes) {
      for (const u32 earlier : predecessors_of(node)) {
        const Node& predecessor = nodes_[earlier];
        if (predecessor.lane != head.lane && predecessor.end > progress.awaited[predecessor.lane]) {
          progress.awaited[predecessor.lane] = predecessor.end;
          needed |= 1U << predecessor.lane;
        }
      }
    }
    if (needed != 0 && lane.empty()) {
      lane.push_back({.node = Stitch::kPrelude, .bundle = {.tasks = 1, .waits = 0}});
    }
    for (; needed != 0; needed &= needed - 1) {
      Stitch& wait = lane.emplace_back();
      wait.lane = std::countr_zero(needed);
      wait.position = progress.awaited[wait.lane];
      ++lane[progress.last_bundle].bundle.waits;
    }
    progress.last_bundle = lane.size();
    const auto end = static_cast<u32>(lane.size() + nodes.size());
    for (const u32 node : nodes) {
      lane.emplace_back().node = node;
      nodes_[node].end = end;
    }
    lane[end - nodes.size()].bundle.tasks = nodes.size();
    return std::ssize(nodes);
  }

  const GraphState& graph_;
  const GraphShape& shape_;
  const ExecutorShape& executor_;
  std::vector<Node> nodes_;
  u32 widest_ = 0;
  const KernelWork* last_ = nullptr;
  u64 last_form_ = 0;
  u32 last_teams_ = 0;
  std::vector<u32> offsets_;
  std::vector<u32> predecessors_;
  Weave lanes_;
  std::vector<Progress> progress_;
};

bool can_weave(const Work& work, const ExecutorShape& executor) {
  // A kernel that can wait must not stand in front of one that it does not depend on.
  const auto* kernel = work.as<KernelWork>();
  if (kernel == nullptr || !work.is_resident() || kernel->is_large() ||
      kernel->arguments.uses_signals || !kernel->arguments.children.empty()) {
    return false;
  }
  const Dim3& block = kernel->launch.block;
  return kernel->launch.grid == Dim3{} &&
         block.x * block.y * block.z <= std::int64_t{executor.warps - kWatchingWarps} * kWarp;
}

}  // namespace

Weave weave(const GraphState& graph, const GraphShape& shape) {
  const ExecutorShape& executor = graph.device().shape;
  if (executor.warps == 0 || executor.workers < kOtherWorkers + 2 || graph.nodes().empty() ||
      !std::ranges::all_of(
          graph.nodes(), [&](const WorkPtr& work) { return can_weave(*work, executor); })) {
    return {};
  }
  Loom loom(graph, shape, std::min(kMaxLanes, executor.workers - kOtherWorkers));
  return loom.is_chain() ? Weave{} : std::move(loom).weave();
}

}  // namespace ringlane::detail

#include "graph/lanes.hpp"

#include <algorithm>

namespace ringlane::detail {
namespace {

using executor::kMaxLanes;

class Dealer {
 public:
  Dealer(const SegmentPlan& plan, std::span<const u64> blocks, u32 lanes, u32 capacity)
      : plan_(plan), blocks_(blocks), capacity_(capacity), lanes_(lanes), places_(plan.size()) {}

  /// Returns false if the nodes do not fit.
  bool deal(u32 level, std::span<const u32> nodes) {
    loads_ = {};
    homeless_.clear();
    for (const u32 node : nodes) {
      if (const std::optional<u32> lane = find_home(node)) {
        place(node, level, *lane);
      } else {
        homeless_.push_back(node);
      }
    }
    return std::ranges::all_of(homeless_, [&](u32 node) {
      const u32 lane =
          std::min_element(loads_.begin(), loads_.begin() + lanes_.size()) - loads_.begin();
      const bool fits = has_room(lane, node);
      place(node, level, lane);
      return fits;
    });
  }

  /// The most edges between lanes on any path.
  [[nodiscard]] u32 crossings() const { return crossings_; }

  std::vector<Lane> take_lanes() {
    std::erase_if(lanes_, std::mem_fn(&Lane::empty));  // Only the last ones can be.
    return std::move(lanes_);
  }

 private:
  struct Place {
    u32 level;
    u32 lane;
    u32 step;
    u32 crossings;
  };

  [[nodiscard]] bool has_room(u32 lane, u32 node) const {
    return loads_[lane] + blocks_[node] <= capacity_;
  }

  /// The lane of the latest predecessor that has room.
  [[nodiscard]] std::optional<u32> find_home(u32 node) const {
    std::optional<std::pair<u32, u32>> latest;
    for (const u32 predecessor : plan_.predecessors(node)) {
      if (const Place& before = places_[predecessor]; has_room(before.lane, node)) {
        latest = std::max(latest, std::optional(std::pair{before.level, predecessor}));
      }
    }
    return latest ? std::optional(places_[latest->second].lane) : std::nullopt;
  }

  void place(u32 node, u32 level, u32 lane) {
    Lane& steps = lanes_[lane];
    if (steps.empty() || steps.back().level != level) {
      steps.emplace_back().level = level;
    }
    steps.back().nodes.push_back(node);
    loads_[lane] += blocks_[node];

    Place& own = places_[node] = {level, lane, static_cast<u32>(steps.size() - 1), 0};
    for (const u32 predecessor : plan_.predecessors(node)) {
      const Place& before = places_[predecessor];
      own.crossings = std::max(own.crossings, before.crossings + (before.lane != lane ? 1 : 0));
      if (u32& known = known_[lane][before.lane]; before.lane != lane && known <= before.level) {
        steps.back().needs[before.lane] = known = before.level + 1;
        lanes_[before.lane][before.step].is_awaited = true;
      }
    }
    crossings_ = std::max(crossings_, own.crossings);
  }

  const SegmentPlan& plan_;
  std::span<const u64> blocks_;
  u32 capacity_;
  std::vector<Lane> lanes_;
  std::vector<Place> places_;  // By node.
  std::array<u64, kMaxLanes> loads_{};
  std::vector<u32> homeless_;
  // How many levels each lane has waited for of each other.
  std::array<std::array<u32, kMaxLanes>, kMaxLanes> known_{};
  u32 crossings_ = 0;
};

}  // namespace

std::vector<Lane> deal_to_lanes(const SegmentPlan& plan, const Levels& levels,
                                std::span<const u64> blocks, u32 lanes, u32 capacity) {
  // A node that does nothing usually joins many edges, which a barrier does better.
  if (levels.nodes.size() != plan.size()) {
    return {};
  }
  Dealer dealer(plan, blocks, std::min(lanes, kMaxLanes), capacity);
  for (u32 level = 0; level < levels.size(); ++level) {
    // A crossing costs about twice what a barrier does.
    if (!dealer.deal(level, levels[level]) || 2 * dealer.crossings() > levels.size()) {
      return {};
    }
  }
  return dealer.take_lanes();
}

}  // namespace ringlane::detail

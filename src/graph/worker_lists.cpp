#include "graph/worker_lists.hpp"

#include <algorithm>

namespace ringlane::detail {
namespace {

using executor::kMaxLists;

class Dealer {
 public:
  Dealer(const SegmentPlan& plan, std::span<const u64> blocks, u32 lists, u32 capacity)
      : plan_(plan), blocks_(blocks), capacity_(capacity), lists_(lists), places_(plan.size()) {}

  /// Returns false if the nodes do not fit.
  bool deal(u32 level, std::span<const u32> nodes) {
    loads_ = {};
    homeless_.clear();
    for (const u32 node : nodes) {
      if (const std::optional<u32> list = find_home(node)) {
        place(node, level, *list);
      } else {
        homeless_.push_back(node);
      }
    }
    return std::ranges::all_of(homeless_, [&](u32 node) {
      const u32 list =
          std::min_element(loads_.begin(), loads_.begin() + lists_.size()) - loads_.begin();
      const bool fits = has_room(list, node);
      place(node, level, list);
      return fits;
    });
  }

  /// The most edges between lists on any path.
  [[nodiscard]] u32 crossings() const { return crossings_; }

  std::vector<WorkerList> take_lists() {
    std::erase_if(lists_, std::mem_fn(&WorkerList::empty));  // Only the last ones can be.
    return std::move(lists_);
  }

 private:
  struct Place {
    u32 level;
    u32 list;
    u32 step;
    u32 crossings;
  };

  [[nodiscard]] bool has_room(u32 list, u32 node) const {
    return loads_[list] + blocks_[node] <= capacity_;
  }

  /// The list of the latest predecessor that has room.
  [[nodiscard]] std::optional<u32> find_home(u32 node) const {
    std::optional<std::pair<u32, u32>> latest;
    for (const u32 predecessor : plan_.predecessors(node)) {
      if (const Place& before = places_[predecessor]; has_room(before.list, node)) {
        latest = std::max(latest, std::optional(std::pair{before.level, predecessor}));
      }
    }
    return latest ? std::optional(places_[latest->second].list) : std::nullopt;
  }

  void place(u32 node, u32 level, u32 list) {
    WorkerList& steps = lists_[list];
    if (steps.empty() || steps.back().level != level) {
      steps.emplace_back().level = level;
    }
    steps.back().nodes.push_back(node);
    loads_[list] += blocks_[node];

    Place& own = places_[node] = {level, list, static_cast<u32>(steps.size() - 1), 0};
    for (const u32 predecessor : plan_.predecessors(node)) {
      const Place& before = places_[predecessor];
      own.crossings = std::max(own.crossings, before.crossings + (before.list != list ? 1 : 0));
      if (u32& known = known_[list][before.list]; before.list != list && known <= before.level) {
        steps.back().needs[before.list] = known = before.level + 1;
        lists_[before.list][before.step].is_awaited = true;
      }
    }
    crossings_ = std::max(crossings_, own.crossings);
  }

  const SegmentPlan& plan_;
  std::span<const u64> blocks_;
  u32 capacity_;
  std::vector<WorkerList> lists_;
  std::vector<Place> places_;  // By node.
  std::array<u64, kMaxLists> loads_{};
  std::vector<u32> homeless_;
  // How many levels each list has waited for of each other.
  std::array<std::array<u32, kMaxLists>, kMaxLists> known_{};
  u32 crossings_ = 0;
};

}  // namespace

std::vector<WorkerList> deal_to_lists(const SegmentPlan& plan, const Levels& levels,
                                      std::span<const u64> blocks, u32 lists, u32 capacity) {
  // A node that does nothing usually joins many edges, which a barrier does better.
  if (levels.nodes.size() != plan.size()) {
    return {};
  }
  Dealer dealer(plan, blocks, std::min(lists, kMaxLists), capacity);
  for (u32 level = 0; level < levels.size(); ++level) {
    // A crossing costs about twice what a barrier does.
    if (!dealer.deal(level, levels[level]) || 2 * dealer.crossings() > levels.size()) {
      return {};
    }
  }
  return dealer.take_lists();
}

}  // namespace ringlane::detail

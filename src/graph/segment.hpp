// The part of a graph that a back end runs as one command.
#pragma once

#include <span>
#include <vector>

#include "runtime/work.hpp"

namespace ringlane::detail {

/// Nodes that fit in a segment. Each comes after its predecessors.
struct SegmentPlan {
  std::vector<WorkPtr> nodes;
  std::vector<u32> offsets{0};  ///< Of each node's predecessors, and of the end.
  std::vector<u32> sources;

  [[nodiscard]] u32 size() const { return nodes.size(); }
  [[nodiscard]] std::span<const u32> predecessors(u32 node) const {
    return std::span(sources).subspan(offsets[node], offsets[node + 1] - offsets[node]);
  }
};

/// A back end's own form of a SegmentPlan, which Stream::run takes. Its runs never overlap.
class Segment {
 public:
  virtual ~Segment() = default;

  /// Returns false if it cannot be run as one command for now. No lock is held.
  virtual bool try_prepare() { return true; }
  /// How many rounds one command may have now, so that it ends within about a millisecond. With
  /// `tests` set, more than 1 means that it tests SegmentRun::until itself.
  [[nodiscard]] virtual u64 most_rounds(bool tests) const = 0;
  /// Whether its last run, which has ended, was cut short by SegmentRun::until.
  [[nodiscard]] virtual bool has_stopped() const { return false; }
};

}  // namespace ringlane::detail

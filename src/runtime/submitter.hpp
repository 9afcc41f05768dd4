// Hands a queue's operations to streams.
#pragma once

#include <deque>

#include "runtime/operation.hpp"

namespace ringlane::detail {

/// An ordered queue has one stream, its *home*. An unordered one keeps its brief tasks there, and
/// spreads the others over further streams. Those never order with the default stream by
/// themselves, so they also take the tasks of a blocking queue that the host had to hold.
///
/// The queue's lock guards it, except for home().
class Submitter {
 public:
  Submitter(std::shared_ptr<DeviceState> device, std::shared_ptr<QueueIdentity> queue,
            const StreamOptions& options);

  [[nodiscard]] StreamTimeline& home() const { return *home_; }
  [[nodiscard]] std::vector<std::shared_ptr<StreamTimeline>> streams() const;
  /// How many commands are not known to have ended.
  [[nodiscard]] u64 backlog() const;

  /// Adds the operation's commands, and with `updates` those that change its signals. Returns where
  /// they end. Throws Error.
  Timepoint issue(Operation& operation, bool updates);

 private:
  std::optional<Timepoint> try_join_dependency(Operation& operation, bool updates);
  StreamTimeline& choose_spare(const Operation& operation);

  const std::shared_ptr<StreamTimeline> home_;
  std::deque<std::shared_ptr<StreamTimeline>> spares_;  // The one used longest ago comes first.
};

}  // namespace ringlane::detail

// Waiting for tasks before an interpreter exits.
#include <algorithm>
#include <set>
#include <thread>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {

using detail::DeviceState;
using detail::Operation;
using detail::Timeline;
using detail::Timepoint;

namespace {

/// Some tasks, and all that their devices have been given so far, which may set their signals.
/// Later tasks do not count, since other threads may go on submitting for ever.
class EarlierWork {
 public:
  struct Activity {
    bool is_working = false;     ///< Something will end by itself.
    std::uint64_t progress = 0;  ///< It changes while tasks, rounds or waiting blocks end.
  };

  explicit EarlierWork(const std::vector<Task>& tasks) {
    for (const Task& task : tasks) {
      if (!task.done()) {  // It throws for a task that cannot be used here.
        roots_.push_back(detail::Access::timepoint(task));
      }
    }
  }

  /// Follows each task to what holds it back.
  Activity look() {
    Activity activity;
    std::set<Timeline*> seen;
    // It keeps what `seen` points to alive.
    std::vector<Timepoint> points = roots_;
    for (std::size_t index = 0; index < points.size(); ++index) {
      const Timepoint point = points[index];
      if (point.poll()) {
        continue;
      }
      include(point.timeline->device, points);
      if (Operation* operation = point.unsettled()) {
        if (seen.insert(operation).second) {
          look_at(*operation, activity, points);
        }
      } else if (const Timepoint& place = point.resolved();
                 place.timeline->kind == Timeline::Kind::stream) {
        look_at(place, activity);
      }
    }
    return activity;
  }

  /// Repeated graphs then end unless one of their nodes changes their signal, as at closing.
  void end_endless_graphs() const {
    for (const std::shared_ptr<DeviceState>& device : devices_) {
      device->is_closing.store(true);
    }
  }

 private:
  void include(const std::shared_ptr<DeviceState>& device, std::vector<Timepoint>& points) {
    if (!devices_.insert(device).second) {
      return;
    }
    for (const auto& queue : device->queues()) {
      for (const Timepoint& point : queue->outstanding()) {
        roots_.push_back(point);
        points.push_back(point);
      }
    }
  }

  void look_at(Operation& operation, Activity& activity, std::vector<Timepoint>& points) {
    const detail::QueueState::Blockers blockers = operation.queue->blockers_of(operation);
    activity.progress += static_cast<std::uint64_t>(operation.submitted_ns);
    activity.is_working |=
        blockers.is_running && blockers.tasks.empty() && !operation.device->threads.idle();
    points.insert(points.end(), blockers.tasks.begin(), blockers.tasks.end());
    if (blockers.condition) {
      include(blockers.condition->signal->device().shared_from_this(), points);
    }
  }

  static void look_at(const Timepoint& place, Activity& activity) {
    const detail::Stream& stream = detail::stream_of(place).stream();
    activity.is_working |= !stream.may_be_waiting();
    activity.progress += stream.completed() + place.timeline->device->backend->progress();
  }

  std::vector<Timepoint> roots_;
  std::set<std::shared_ptr<DeviceState>> devices_;
};

}  // namespace

bool Task::wait_before_exit(const std::vector<Task>& tasks, const std::function<bool()>& is_over) {
  // Time for a waiting kernel to get what it waits for, or for another thread to set a signal.
  constexpr std::int64_t kPatienceNs = 2'000'000'000;
  constexpr std::chrono::milliseconds kPause{1};
  constexpr int kPausesPerLook = 20;  // A look takes time in proportion to the tasks.
  EarlierWork work(tasks);
  std::uint64_t progress = 0;
  const std::int64_t start_ns = detail::now_ns();
  std::int64_t active_ns = start_ns;
  for (std::int64_t pauses = 1; !is_over(); ++pauses) {
    std::this_thread::sleep_for(kPause);
    if (pauses % kPausesPerLook != 0) {
      continue;
    }
    const EarlierWork::Activity activity = work.look();
    if (detail::now_ns() - start_ns > kPatienceNs) {
      work.end_endless_graphs();
    }
    if (std::exchange(progress, activity.progress) != activity.progress || activity.is_working) {
      active_ns = detail::now_ns();
    } else if (detail::now_ns() - active_ns > kPatienceNs) {
      return false;
    }
  }
  return true;
}

}  // namespace ringlane

// What the engine can tell of its tasks: their times, and what they wait for.
#include <fmt/core.h>

#include <algorithm>

#include "graph/graph_image.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

using Stage = Record::Stage;

/// The device's clock and the host's are known to agree only within a bound.
TaskTimes in_order(TaskTimes times) {
  times.started_ns = std::max(times.started_ns, times.submitted_ns);
  times.ready_ns = std::clamp(times.ready_ns, times.submitted_ns, times.started_ns);
  times.ended_ns = std::max(times.ended_ns, times.started_ns);
  return times;
}

TaskTimes convert(DeviceClock& clock, std::int64_t submitted_ns, const protocol::PacketTimes& first,
                  const protocol::PacketTimes& last) {
  const std::int64_t started_ns = clock.to_system(first.started_ns);
  const std::int64_t ready_ns =
      first.ready_ns == first.started_ns ? started_ns : clock.to_system(first.ready_ns);
  return in_order({submitted_ns, ready_ns, started_ns, clock.to_system(last.ended_ns)});
}

std::string describe_waits(std::span<const Await> waits) {
  std::string text;
  for (const Await& wait : waits) {
    if (const u64 seen = wait.signal->value(); !abi::holds(seen, wait.until, wait.value)) {
      text += fmt::format("; awaits {}, and it is {}", wait.describe(), seen);
    }
  }
  return text;
}

}  // namespace

std::string format_duration(Timeout timeout) {
  const double milliseconds = std::chrono::duration<double, std::milli>(timeout).count();
  constexpr double kPerSecond = 1000;
  return milliseconds < kPerSecond ? fmt::format("{:g} ms", milliseconds)
                                   : fmt::format("{:g} s", milliseconds / kPerSecond);
}

void Engine::trace(Record& record) {
  TaskTimes& times = record.times;
  const char* path = "host";
  try {
    if (record.ring) {
      path = "resident";
      // Its last packet but the updates is a kernel, or a wait for its graph or its children.
      times = convert(device_.clock, times.submitted_ns, record.ring->times(record.main),
                      record.ring->times(record.number - record.updates.size() - 1));
    } else if (record.channel != nullptr) {
      path = "launch";
      times.started_ns = device_.clock.to_system(words_of(record).started_ns);
      times.ended_ns = device_.clock.to_system(words_of(record).ended_ns);
    } else if (times.started_ns == 0) {
      times.started_ns = now_ns();
    }
  } catch (const Error&) {
    return;  // The device is lost, and its clock with it.
  }
  device_.trace.add({record.key, record.owner->name, record.name, record.label, path,
                     in_order(times), std::move(record.arrows)});
}

void Engine::collect(QueueState& queue) {
  Ring& ring = *queue.ring;
  if (queue.notes.empty() || !ring.end_of(ring.collected() + 1).passed()) {
    return;
  }
  const u64 done = abi::load<Order::acquire>(ring.end_of(1).word);
  retire_passed();  // Records read their own times, before the slots are given up.
  for (u64 position = ring.collected(); position < done; ++position) {
    const QueueState::Note note = std::exchange(queue.notes[position % queue.notes.size()], {});
    if (note.name == nullptr || queue.is_marked_failed(position + 1)) {
      continue;
    }
    try {
      device_.trace.add({.key = {queue.id, position + 1},
                         .queue_name = queue.name,
                         .name = *note.name,
                         .path = "resident",
                         .times = convert(device_.clock, note.submitted_ns, ring.times(position),
                                          ring.times(position))});
    } catch (const Error&) {
      break;  // The device is lost, and its clock with it.
    }
  }
  ring.set_collected(done);
  start_ready();
}

void Engine::collect_times() {
  const Lock lock(mutex_);
  retire_passed();
  start_ready();
  for (const std::shared_ptr<QueueState>& queue : queues_) {
    collect(*queue);
  }
}

std::optional<TaskTimes> Engine::times(const Task& task) {
  collect_times();
  const std::shared_ptr<Completion>& owner = Access::owner(task);
  const Lock lock(mutex_);
  if (const auto* record = dynamic_cast<const Record*>(owner.get())) {
    return device_.trace.find(record->leader ? record->leader->key : record->key);
  }
  return device_.trace.find({owner->queue().id, Access::number(task)});
}

std::string Engine::kernel_name(const QueueState& queue, u64 number) {
  const std::optional<abi::u16> entry = queue.ring->entry_of(number);
  return entry ? *device_.name_of_entry(*entry) : "";
}

std::string Engine::title(const Task& task) {
  const Lock lock(mutex_);
  const RecordPtr record = doom_ ? nullptr : record_of(task);
  return record ? (record->leader ? record->leader : record)->title() : "a task";
}

std::string Engine::describe(const Record& record) {
  std::string text = record.title();
  if (const auto* gate = record.work.as<GateWork>()) {
    return gate->awaited;
  }
  std::string awaited;
  constexpr std::size_t kMaxNamed = 4;
  std::size_t unended = 0;
  const Record& waiter = record.helper ? *record.helper : record;
  for (const RecordPtr& predecessor : waiter.predecessors) {
    if (!predecessor->status(0).ended && ++unended <= kMaxNamed) {
      const auto* gate = predecessor->work.as<GateWork>();
      awaited += "; awaits " + (gate != nullptr ? gate->awaited : predecessor->title());
    }
  }
  if (unended > kMaxNamed) {
    awaited += fmt::format(" and {} more", unended - kMaxNamed);
  }
  if (record.stage == Stage::held || record.stage == Stage::placed) {
    awaited += describe_waits(record.waits);
  }
  if (const auto* graph = record.work.as<GraphWork>()) {
    awaited += describe_waits(graph->image->waits());
    awaited += graph->until ? describe_waits({&*graph->until, 1}) : "";
  }
  if (!awaited.empty()) {
    return text + ":" + awaited.substr(1);
  }
  const bool behind = record.ring && record.ring->shape().ordered && record.first != 0 &&
                      !record.ring->end_of(record.first).passed();
  return text + (behind ? ": awaits the task before it" : ": is running, or about to");
}

std::string Engine::dump(std::size_t max_tasks) {
  const Lock lock(mutex_);
  if (doom_) {
    return fmt::format("{} runs no more tasks\n", device_.info.id);
  }
  retire_passed();
  start_ready();
  std::string lines;
  std::size_t count = 0;
  const auto add = [&](auto line) {
    if (++count <= max_tasks) {
      lines += fmt::format("  {}\n", line());
    }
  };
  for (const std::shared_ptr<QueueState>& queue : queues_) {
    bool first = true;
    for (const u64 number : queue->ring->unfinished()) {
      const auto next = queue->ring_records.lower_bound(number);
      const bool plain = next == queue->ring_records.end() || next->second->first >= number;
      const bool behind = queue->options.ordered && !std::exchange(first, false);
      if (plain && queue->ring->entry_of(number)) {
        add([&] {
          return fmt::format("task '{}' on queue '{}': {}", kernel_name(*queue, number),
                             *queue->name,
                             behind ? "awaits the task before it" : "is running, or about to");
        });
      }
    }
    for (const RecordPtr& record : queue->records) {
      if (!queue->internal || record->graph_run) {
        add([&] { return describe(*record); });
      }
    }
  }
  if (count > max_tasks) {
    lines += fmt::format("  and {} more\n", count - max_tasks);
  }
  return fmt::format("{}: {} unfinished task{}; the executor is {}\n{}", device_.info.id, count,
                     count == 1 ? "" : "s", resident_.parked() ? "parked" : "awake", lines);
}

void Engine::time_out(const std::string& awaited, Timeout timeout) {
  constexpr std::size_t kMaxTasks = 32;
  std::string stuck = dump(kMaxTasks);
  stuck.pop_back();
  throw Error(ErrorCode::timeout, fmt::format("timed out after {} waiting for {}\n{}",
                                              format_duration(timeout), awaited, stuck));
}

std::string Engine::kernels_in_flight() {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    constexpr std::size_t kMaxNames = 16;
    if (!name.empty() && names.size() < kMaxNames &&
        std::ranges::find(names, name) == names.end()) {
      names.push_back(name);
    }
  };
  for (const RecordPtr& record : live_) {
    if (record->stage == Stage::started && record->work.as<KernelWork>() != nullptr) {
      add(*record->name);
    }
  }
  for (const std::shared_ptr<QueueState>& queue : queues_) {
    for (const u64 number : queue->ring->unfinished()) {
      add(kernel_name(*queue, number));
    }
  }
  for (const RecordPtr& record : live_) {
    if (const auto* graph = record->work.as<GraphWork>()) {
      std::ranges::for_each(graph->image->kernel_names(), add);
    } else if (record->stage == Stage::placed && record->work.as<KernelWork>() != nullptr) {
      add(*record->name);
    }
  }
  std::string list;
  for (const std::string& name : names) {
    list += fmt::format("{}kernel '{}'", list.empty() ? "" : ", ", name);
  }
  return list.empty() ? "no kernel of ringlane's" : list;
}

}  // namespace ringlane::detail

#include "runtime/device_state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace ringlane::detail {
namespace {

// The CPU's own allocator is quick, and sanitizers see through it. Where kernels take objects
// rather than addresses, parts of one object are dearer than whole ones.
bool has_chunks(const DeviceInfo& info, Memory memory) {
  const Capabilities& can = info.capabilities;
  return !can.host_memory && (can.shared_addresses || memory == Memory::host);
}

}  // namespace

DeviceState::DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& device_options)
    : backend(std::move(opened)),
      info(backend->info()),
      options(device_options),
      host_pool(*backend, Memory::host, has_chunks(info, Memory::host)),
      device_pool(*backend, Memory::device, has_chunks(info, Memory::device)),
      clock([this] { return backend->sample_clock(); }),
      trace(options.trace_capacity) {}

void DeviceState::refuse_forked() const {
  throw Error(ErrorCode::unsupported,
              fmt::format("{} was opened before this process was forked, and its threads did not "
                          "come along; fork first, or start the process with exec",
                          info.id));
}

std::shared_ptr<QueueState> DeviceState::make_queue(QueueOptions queue_options) {
  throw_if_lost();
  if (queue_options.timestamps) {
    clock.refresh();
  }
  auto queue = std::make_shared<QueueState>(shared_from_this(), std::move(queue_options),
                                            ++queue_count_, false);
  progress.count_warm_queues(queue->options.keep_warm ? 1 : 0);
  const std::scoped_lock lock(queues_mutex_);
  return queues_[queue->identity->id] = std::move(queue);
}

void DeviceState::abandon(const std::shared_ptr<QueueState>& queue) {
  progress.count_warm_queues(queue->options.keep_warm ? -1 : 0);
  // A runtime thread may be inside one of the queue's streams.
  if (!retire_or_keep(queue, !is_runtime_thread() && !queue->options.timestamps)) {
    progress.request_maintenance();
  }
}

bool DeviceState::retire_or_keep(const std::shared_ptr<QueueState>& queue, bool may_retire) {
  const bool is_retired = may_retire && queue->try_retire();
  const std::scoped_lock lock(queues_mutex_);
  if (is_retired) {
    queues_.erase(queue->identity->id);
  } else {
    abandoned_.push_back(queue);
  }
  return is_retired;
}

QueueState& DeviceState::internal_queue() {
  std::call_once(made_internal_, [this] {
    auto queue = std::make_shared<QueueState>(
        shared_from_this(),
        QueueOptions{.name = "graphs and joins", .ordered = false, .non_blocking = true}, 0, true);
    internal_ = queue.get();
    const std::scoped_lock lock(queues_mutex_);
    queues_[0] = std::move(queue);
  });
  return *internal_;
}

std::vector<std::shared_ptr<QueueState>> DeviceState::queues() {
  const std::scoped_lock lock(queues_mutex_);
  const auto all = queues_ | std::views::values;
  return {all.begin(), all.end()};
}

bool DeviceState::collect_times() {
  bool any_left = false;
  for (const std::shared_ptr<QueueState>& queue : queues()) {
    if (queue->options.timestamps) {
      for (const auto& stream : queue->streams()) {
        any_left |= stream->collect_times();
      }
    }
  }
  return any_left;
}

bool DeviceState::poll_queues() {
  bool more = false;
  try {
    more = collect_times();
    if (more) {
      clock.refresh();
    }
  } catch (const Error&) {
    look_for_fault();  // Only the clock throws, when the device is lost.
  }
  // Nobody polls a stream that wakes its subscribers itself, so nobody else would see it stop.
  if (awaited() == Awaited::thread && !info.capabilities.survives_faults) {
    for (const std::shared_ptr<QueueState>& queue : queues()) {
      for (const auto& stream : queue->streams()) {
        more |= stream->least_subscribed() != Timeline::kNoSubscriber;
      }
    }
    look_for_fault();
  }
  if (loss()) {
    fail_unfinished();
  }

  std::unique_lock lock(queues_mutex_);
  std::vector<std::shared_ptr<QueueState>> candidates = std::exchange(abandoned_, {});
  lock.unlock();
  for (const std::shared_ptr<QueueState>& queue : candidates) {
    more |= !retire_or_keep(queue, true);
  }
  return more;
}

void DeviceState::post(Priority priority, std::function<void()> function) {
  if (!threads.post(std::move(function), priority)) {
    progress.request_maintenance();
  }
}

Timepoint DeviceState::when_over(std::span<const Timepoint> tasks,
                                 std::function<void(Wakeups&)> function, Wakeups& wakeups) {
  const OperationPtr operation = internal_queue().make_operation();
  operation->submission.work = ContinuationWork{std::move(function)};
  for (const Timepoint& task : tasks) {
    operation->submission.after.push_back({task, Dependency::Failing::ignored});
  }
  return internal_queue().submit(operation, false, wakeups);
}

void DeviceState::look_for_fault() {
  const std::optional<std::string> fault = loss() ? std::nullopt : backend->fault();
  if (!fault) {
    return;
  }
  // The caller may hold a queue's lock, so the tasks in flight are named by another thread.
  std::call_once(losing_, [&] {
    post(Priority::high, [this, cause = *fault] {
      constexpr std::size_t kMaxNamed = 8;
      std::vector<std::string> in_flight;
      for (const std::shared_ptr<QueueState>& queue : queues()) {
        for (const auto& stream : queue->streams()) {
          std::ranges::move(stream->describe_unfinished(kMaxNamed), std::back_inserter(in_flight));
        }
      }
      in_flight.resize(std::min(in_flight.size(), 4 * kMaxNamed));
      lose(make_error(ErrorCode::device_lost,
                      fmt::format("{} is lost ({}), and stays so until this process is started "
                                  "again; when that happened:\n  {}",
                                  info.id, cause, fmt::join(in_flight, "\n  "))));
    });
  });
}

void DeviceState::lose(const std::exception_ptr& error) {
  {
    const std::scoped_lock lock(queues_mutex_);
    if (!lost_.load()) {
      loss_ = std::make_shared<Failure>(error);
      lost_.store(true, std::memory_order_release);
    }
  }
  fail_unfinished();
}

void DeviceState::fail_unfinished() {
  for (const std::shared_ptr<QueueState>& queue : queues()) {
    Wakeups wakeups;
    for (const auto& stream : queue->streams()) {
      stream->wake(Timeline::kNoSubscriber - 1, wakeups);
    }
    for (const OperationPtr& operation : queue->operations()) {
      queue->cancel(operation, loss_->error);
    }
  }
}

}  // namespace ringlane::detail

#include <fmt/core.h>

#include "graph/graph_state.hpp"
#include "runtime/access.hpp"
#include "runtime/binding.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {

using detail::Access;
using detail::QueueState;
using detail::Submission;

namespace {

QueueState& state_of(const Queue& queue) { return Access::state(queue, "Queue"); }

void refuse_if_recording(const QueueState& queue, std::string_view what) {
  if (queue.recorder != nullptr) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("queue '{}': {} cannot be recorded; do it outside Queue::record",
                            *queue.name, what));
  }
}

Task send(QueueState& queue, Submission&& submission) {
  return queue.recorder != nullptr ? queue.recorder->add(std::move(submission))
                                   : queue.device->engine.submit(queue, std::move(submission));
}

Task send(QueueState& queue, detail::Work&& work, const TaskOptions& options) {
  Submission submission = detail::submission_of(options);
  submission.work = std::move(work);
  return send(queue, std::move(submission));
}

/// The fast path: no lock, no system call and no allocation. Returns the task's number, or 0 if the
/// task needs the engine.
std::uint64_t append(QueueState& queue, const Kernel& handle, const Launch& launch,
                     Arguments arguments) {
  detail::DeviceState& device = *queue.device;
  const detail::KernelState& kernel = Access::state(handle, "Kernel").on(device);
  const detail::Route route = detail::choose_route(kernel, launch);
  abi::Packet packet;  // Not cleared, which takes a fifth of the time: kernels read only arguments.
  if (!route.resident() || kernel.argument_bytes > abi::kPayloadBytes ||
      !detail::bind_and_mark(kernel, arguments, queue.bit, packet.payload)) {
    return 0;
  }
  detail::describe_launch(packet, kernel, launch, route);
  kernel.program->mark(queue.bit);

  using Refusal = detail::Ring::Refusal;
  detail::Ring& ring = *queue.ring;
  const std::int64_t submitted_ns = queue.options.timestamps ? detail::now_ns() : 0;
  detail::Ring::Reservation reserved{};
  while ((reserved = ring.reserve()).refusal == Refusal::full) {
    device.engine.await_room(queue, 1);
  }
  if (reserved.refusal == Refusal::held) {
    return 0;
  }
  if (queue.options.timestamps) {
    queue.notes[reserved.position & (queue.notes.size() - 1)] = {submitted_ns, kernel.name};
  }
  ring.write(reserved.position, packet);
  device.resident.wake();
  kernel.tasks(route.reason).add(1);
  return reserved.position + 1;
}

/// Whether all that the queue had when this was called has ended, or does before `backoff` runs
/// out.
bool drain(QueueState& queue, detail::Backoff& backoff) {
  detail::Engine& engine = queue.device->engine;
  const std::uint64_t tail = queue.ring->tail();
  const std::uint64_t serial = queue.device->graveyard.serials.next.load();
  while (queue.eventful.load()) {
    const detail::RecordPtr record = engine.unended(queue, serial);
    if (!record) {
      break;
    }
    if (!detail::await_status([&] { return record->status(0); }, backoff).ended) {
      return false;
    }
  }
  while (const std::optional<detail::Milestone> next = queue.ring->outstanding(tail)) {
    if (engine.doom()) {
      break;
    }
    if (!backoff.pause(next->word, next->value)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Queue::Queue(Queue&& other) noexcept = default;

Queue& Queue::operator=(Queue&& other) noexcept {
  const Queue old(std::move(*this));
  device_ = std::move(other.device_);
  state_ = std::move(other.state_);
  return *this;
}

Queue::~Queue() {
  if (state_) {
    state_->device->engine.abandon(state_);
  }
}

Task Queue::submit(const Kernel& kernel, const Launch& launch, Arguments arguments) const {
  // Taken first: after the packet, this locked instruction would wait for the slot's stores.
  std::shared_ptr<detail::Completion> owner = state_;
  if (const std::uint64_t number = append(state_of(*this), kernel, launch, arguments)) {
    return Access::task(std::move(owner), number);
  }
  return submit(TaskOptions{}, kernel, launch, arguments);
}

Task Queue::submit(const TaskOptions& options, const Kernel& kernel, const Launch& launch,
                   Arguments arguments) const {
  QueueState& queue = state_of(*this);
  Submission submission = detail::submission_of(options);
  detail::set_kernel_work(submission.work, *queue.device, kernel, launch, arguments,
                          submission.touches);
  return send(queue, std::move(submission));
}

const Kernel& Queue::kernel_for(const detail::GlobalFunction& function,
                                const Launch& launch) const {
  const QueueState& queue = state_of(*this);
  return queue.device->adoptions.kernel_for(function, launch, queue.recorder != nullptr);
}

Task Queue::submit(const Graph& graph, const TaskOptions& options) const {
  return repeat(graph, {.max_rounds = 1}, options);
}

Task Queue::repeat(const Graph& graph, const Repeat& repeat, const TaskOptions& options) const {
  QueueState& queue = state_of(*this);
  detail::GraphState& state = Access::state(graph, "Graph");
  if (&state.device() != queue.device.get()) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("queue '{}': the graph belongs to another Device; use a queue of that one",
                    *queue.name));
  }
  if (repeat.max_rounds == 0) {
    return barrier(options);
  }
  if (!repeat.until && repeat.max_rounds == Repeat{}.max_rounds) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("queue '{}': the graph would repeat for ever; set `until` or `max_rounds`",
                    *queue.name));
  }
  if (queue.recorder != nullptr && repeat.max_rounds == 1) {
    return queue.recorder->add(state, detail::submission_of(options));
  }
  refuse_if_recording(queue, "repeating a graph");
  return state.run(queue, repeat, detail::submission_of(options));
}

Task Queue::copy(const Buffer& destination, const Buffer& source,
                 const TaskOptions& options) const {
  QueueState& queue = state_of(*this);
  return send(queue, detail::copy_work(*queue.device, destination, source), options);
}

Task Queue::fill_bytes(const Buffer& destination, std::span<const std::byte> pattern,
                       const TaskOptions& options) const {
  QueueState& queue = state_of(*this);
  return send(queue, detail::fill_work(*queue.device, destination, pattern), options);
}

Task Queue::host_function(std::function<void()> function, const TaskOptions& options) const {
  return send(state_of(*this), detail::HostWork{std::move(function)}, options);
}

Task Queue::native(std::function<void(NativeStream)> enqueue, const TaskOptions& options) const {
  QueueState& queue = state_of(*this);
  return send(queue, detail::native_work(*queue.device, std::move(enqueue)), options);
}

Task Queue::barrier(const TaskOptions& options) const {
  return send(state_of(*this), detail::BarrierWork{}, options);
}

Task Queue::barrier_any(const std::vector<Task>& tasks, const TaskOptions& options) const {
  QueueState& queue = state_of(*this);
  refuse_if_recording(queue, "a barrier for any of several tasks");
  if (tasks.empty()) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("queue '{}': a barrier for any of no tasks would never end; give it one",
                    *queue.name));
  }
  Submission submission = detail::submission_of(options);
  submission.after.push_back(queue.device->engine.join_any(tasks));
  return send(queue, std::move(submission));
}

Task Queue::after_stream(NativeStream stream, const TaskOptions& options) const {
  QueueState& queue = state_of(*this);
  detail::require_native_streams(*queue.device);
  refuse_if_recording(queue, "following a CUDA stream");
  Submission submission = detail::submission_of(options);
  submission.after.push_back(queue.device->engine.follow_stream(stream));
  return send(queue, std::move(submission));
}

Task Queue::so_far() const {
  QueueState& queue = state_of(*this);
  return queue.recorder != nullptr ? queue.recorder->so_far() : queue.device->engine.so_far(queue);
}

void Queue::wait(Timeout timeout) const {
  QueueState& queue = state_of(*this);
  detail::Engine& engine = queue.device->engine;
  refuse_if_recording(queue, "waiting");
  detail::Backoff backoff(queue.device->shares_cores(), timeout);
  if (!drain(queue, backoff)) {
    engine.time_out(fmt::format("queue '{}'", *queue.name), timeout);
  }
  if (const detail::CausePtr cause = queue.eventful.load() ? engine.unreported(queue) : nullptr) {
    engine.report(queue, cause);
    std::rethrow_exception(cause->error);
  }
  if (const detail::CausePtr cause = engine.doom()) {
    std::rethrow_exception(cause->error);
  }
}

bool Queue::idle() const {
  QueueState& queue = state_of(*this);
  const std::uint64_t serial = queue.device->graveyard.serials.next.load();
  return queue.device->engine.doom() ||
         (!queue.ring->outstanding(queue.ring->tail()) &&
          !(queue.eventful.load() && queue.device->engine.unended(queue, serial)));
}

Graph Queue::record(const std::function<void()>& submissions) const {
  QueueState& queue = state_of(*this);
  refuse_if_recording(queue, "recording");
  Graph graph;
  Access::pointer(graph) = std::make_unique<detail::GraphState>(device_);
  detail::Recorder recorder(*Access::pointer(graph), queue);
  queue.ring->hold();
  queue.recorder = &recorder;
  try {
    submissions();
  } catch (...) {
    queue.recorder = nullptr;
    throw;
  }
  queue.recorder = nullptr;
  return graph;
}

const QueueOptions& Queue::options() const { return state_of(*this).options; }

}  // namespace ringlane

// A message is two host tasks, around a signal that the message thread sets: one posts it, and the
// other reports how it ended. Memory that MPI cannot reach adds a copy, before or after.
#include <fmt/core.h>

#include <ringlane/mpi/messenger.hpp>
#include <tuple>
#include <utility>

#include "mpi/calls.hpp"
#include "mpi/message_thread.hpp"

namespace ringlane::mpi {

struct detail::MessengerState {
  MessengerState(const Job& job, const Device& its_device)
      : device(its_device),
        closed(device.make_signal({.name = "the Messenger is destroyed"})),
        thread(job, [info = device.info()] { show_mpi_the_device(info); }) {
    // Every message adds 0 to `closed`, so one that fails, even in a graph, fails this wait.
    device.make_queue({.name = "messenger", .capacity_tasks = 64, .non_blocking = true})
        .barrier({.waits = {closed.at_least(1)}})
        .on_completion([request_queue = thread.request_queue(),
                        rank = thread.rank()](const std::exception_ptr& failure) {
          if (const std::optional<Error> error = error_of(failure)) {
            request_queue->fail(rank, *error);
          }
        });
  }
  MessengerState(const MessengerState&) = delete;
  MessengerState& operator=(const MessengerState&) = delete;
  ~MessengerState() { closed.add(1); }

  Device device;
  Signal closed;
  MessageThread thread;
};

namespace {

constexpr int kMaxTag = 32'767;  // What every MPI takes.

/// What a message's tasks share. In a graph it serves every run, since runs never overlap.
struct MessageState {
  Signal ended{};
  Buffer buffer{};
  std::uint64_t word = 0;  ///< In place of a buffer, for a signal's value.
  /// The message thread writes it before it sets `ended`; the second task reads it after that.
  std::optional<Error> error{};
};

/// Submits the tasks of one call one after another, with the caller's options spread over them.
class Sequence {
 public:
  Sequence(const TaskOptions& options, std::string label, const Update& own) : next_(options) {
    if (next_.label.empty()) {
      next_.label = std::move(label);
    }
    updates_.swap(next_.updates);
    updates_.push_back(own);
  }

  void await(const Condition& condition) { next_.waits.push_back(condition); }

  Task add(const std::function<Task(const TaskOptions&)>& submit, bool last) {
    if (last) {
      next_.updates = updates_;
    }
    const Task task = submit(next_);
    next_ = {.label = next_.label, .after = {task}, .reads = next_.reads, .writes = next_.writes};
    return task;
  }

 private:
  TaskOptions next_;
  std::vector<Update> updates_;
};

struct Message {
  bool outgoing = false;
  Peer peer{};
  Buffer buffer{};
  std::optional<Signal> signal{};
};

/// Where MPI finds the buffer, or nothing if it has to go through pinned memory.
std::optional<void*> address_of(const Buffer& buffer, const Device& device) {
  if (buffer.memory() == Memory::host || device.capabilities().host_memory) {
    return buffer.host_span<std::byte>().data();
  }
  if (buffer.size_bytes() == 0 ||
      (device.info().backend == "cuda" && detail::takes_cuda_memory())) {
    return buffer.data();
  }
  return std::nullopt;
}

void check_peer(const Peer& peer, int ranks) {
  if (peer.rank < 0 || peer.rank >= ranks || peer.tag < 0 || peer.tag > kMaxTag) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("there is no rank {} with tag {}: ranks go from 0 to {}, and tags "
                            "from 0 to {}",
                            peer.rank, peer.tag, ranks - 1, kMaxTag));
  }
}

Task submit(const detail::MessengerState& state, const Queue& queue, const Message& message,
            const TaskOptions& options) {
  const Device& device = state.device;
  check_peer(message.peer, state.thread.ranks());
  if (message.signal) {
    std::ignore = message.signal->value();  // Refuses an empty one.
  }
  const std::string label =
      fmt::format("{} rank {}, tag {}", message.outgoing ? "send to" : "receive from",
                  message.peer.rank, message.peer.tag);
  const bool staged = !address_of(message.buffer, device);
  const auto shared = std::make_shared<MessageState>(MessageState{
      device.make_signal({.name = label}),
      staged ? device.allocate(message.buffer.size_bytes(), Memory::host) : message.buffer});
  const detail::Request request{
      message.outgoing, message.peer,
      message.signal ? &shared->word : *address_of(shared->buffer, device),
      message.signal ? sizeof shared->word : shared->buffer.size_bytes(),
      [shared](const std::optional<Error>& error) {
        shared->error = error;
        shared->ended.set(1);
      }};
  const auto post = [request_queue = state.thread.request_queue(), shared, request,
                     signal = message.signal] {
    shared->word = signal && request.outgoing ? signal->value() : 0;
    shared->ended.set(0);
    request_queue->post(request);
  };
  const auto report = [shared, message] {
    if (shared->error) {
      throw Error(*shared->error);
    }
    if (message.signal && !message.outgoing) {
      message.signal->set(shared->word);
    }
  };

  Sequence sequence(options, label, state.closed.adding(0));
  const auto copy = [&](const Buffer& to, const Buffer& from, bool last) {
    return sequence.add([&](const TaskOptions& own) { return queue.copy(to, from, own); }, last);
  };
  const bool unpacks = staged && !message.outgoing;
  if (staged && message.outgoing) {
    copy(shared->buffer, message.buffer, false);
  }
  sequence.add([&](const TaskOptions& own) { return queue.host(post, own); }, false);
  sequence.await(shared->ended.at_least(1));
  const Task reported =
      sequence.add([&](const TaskOptions& own) { return queue.host(report, own); }, !unpacks);
  return unpacks ? copy(message.buffer, shared->buffer, true) : reported;
}

std::unique_ptr<detail::MessengerState> make_state(const Job& job, const Device& device) {
  job.together([] {
    int threads = MPI_THREAD_SINGLE;
    MPI_Query_thread(&threads);
    if (threads < MPI_THREAD_MULTIPLE) {
      throw Error(ErrorCode::invalid_argument,
                  "a Messenger calls MPI from a thread of its own: ask MPI_Init_thread for "
                  "MPI_THREAD_MULTIPLE");
    }
  });
  return std::make_unique<detail::MessengerState>(job, device);
}

}  // namespace

Messenger::Messenger(const Job& job, const Device& device) : state_(make_state(job, device)) {}

Messenger::Messenger(Messenger&&) noexcept = default;
Messenger& Messenger::operator=(Messenger&&) noexcept = default;
Messenger::~Messenger() = default;

const detail::MessengerState& Messenger::state() const {
  if (!state_) {
    throw Error(ErrorCode::invalid_argument, "this Messenger was moved from; use the new one");
  }
  return *state_;
}

Task Messenger::send(const Queue& queue, const Buffer& source, const Peer& to,
                     const TaskOptions& options) const {
  return submit(state(), queue, {true, to, source}, options);
}

Task Messenger::receive(const Queue& queue, const Buffer& destination, const Peer& from,
                        const TaskOptions& options) const {
  return submit(state(), queue, {false, from, destination}, options);
}

Task Messenger::send(const Queue& queue, const Signal& signal, const Peer& to,
                     const TaskOptions& options) const {
  return submit(state(), queue, {true, to, {}, signal}, options);
}

Task Messenger::receive(const Queue& queue, const Signal& signal, const Peer& from,
                        const TaskOptions& options) const {
  return submit(state(), queue, {false, from, {}, signal}, options);
}

void Messenger::fail(const Error& cause) const { state().thread.fail(cause); }

}  // namespace ringlane::mpi

// Sends and receives as tasks. See docs/mpi.md.
#pragma once

#include <memory>
#include <ringlane/device.hpp>
#include <ringlane/mpi/job.hpp>

namespace ringlane::mpi {

namespace detail {
struct MessengerState;
}  // namespace detail

/// The other end of a message. Messages with the same ends and tag arrive in the order in which
/// their tasks started.
struct Peer {
  int rank = 0;
  int tag = 0;  ///< From 0 to 32,767.
  /// From the start of a receive until its message is announced.
  Timeout timeout = kForever;
};

/// Carries buffers and signals between the ranks of a job, on a thread of its own. Its calls are
/// thread-safe, submit to any queue of its device, and may be recorded into a graph. A message
/// under way holds no worker. Bad input throws Error and submits nothing.
///
/// When a message's task fails, is skipped or is cancelled, the messenger is *broken* on every
/// rank: all messages that are awaited, and all later ones, fail with that cause. A transfer that
/// has begun may then use its buffer until the messenger is destroyed.
class Messenger {
 public:
  /// Collective. Throws SharedError unless MPI runs with MPI_THREAD_MULTIPLE.
  Messenger(const Job& job, const Device& device);
  Messenger(Messenger&&) noexcept;
  Messenger& operator=(Messenger&&) noexcept;
  /// Fails this rank's receives that have no message yet, and those of other ranks that await it
  /// in vain. Then waits until every rank's messenger is destroyed or broken. MPI_Finalize does the
  /// same for one that is still alive.
  ~Messenger();

  /// The task ends once `source` may be changed, which may be only when the peer receives.
  Task send(const Queue& queue, const Buffer& source, const Peer& to,
            const TaskOptions& options = {}) const;

  /// Fails unless the message has exactly the size of `destination`.
  Task receive(const Queue& queue, const Buffer& destination, const Peer& from,
               const TaskOptions& options = {}) const;

  /// Sends the value that `signal` has when the task starts.
  Task send(const Queue& queue, const Signal& signal, const Peer& to,
            const TaskOptions& options = {}) const;

  /// Sets `signal` to the value that arrives.
  Task receive(const Queue& queue, const Signal& signal, const Peer& from,
               const TaskOptions& options = {}) const;

  /// Breaks the messenger, so that the other ranks learn of a failure on this one.
  void fail(const Error& cause) const;

 private:
  [[nodiscard]] const detail::MessengerState& state() const;

  std::unique_ptr<detail::MessengerState> state_;
};

}  // namespace ringlane::mpi

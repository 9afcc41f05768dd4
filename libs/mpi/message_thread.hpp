// The thread that moves a Messenger's bytes.
#pragma once

#include <mpi.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ringlane/mpi/messenger.hpp>
#include <thread>
#include <vector>

#include "mpi/calls.hpp"

namespace ringlane::mpi::detail {

/// One message, at one of its ends.
struct Request {
  bool outgoing = false;
  Peer peer{};
  void* data = nullptr;
  std::size_t size_bytes = 0;
  /// Called once, with what went wrong. Keeps `data` alive.
  std::function<void(const std::optional<Error>&)> on_end{};
};

/// A message that MPI has announced, and holds for us.
struct Arrival {
  MPI_Message message = MPI_MESSAGE_NULL;
  int rank = 0;
  int tag = 0;
  std::size_t size_bytes = 0;
};

/// Where tasks leave requests. They may hold it for longer than its message thread lives.
class RequestQueue {
 public:
  /// Throws the cause once it is closed.
  void post(Request request);

  /// Only the first cause counts. `fault` says whether the other ranks are to fail with it.
  void close(const Error& cause, bool fault);

  /// Closes it, with a fault that `rank` met.
  void fail(int rank, const Error& cause);

  struct Collection {
    std::vector<Request> requests{};
    std::optional<Error> cause{};
    bool fault = false;
  };
  /// Waits up to `patience` for a request, or to be closed.
  Collection collect(std::chrono::microseconds patience);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Collection held_;
  bool has_changed_ = false;
};

/// When its request queue is closed, a message thread sends each rank a *close notice*: how many
/// messages it sent there, and the fault, if any. It ends when it has every rank's close notice,
/// and has taken that many messages from each, wanted or not. So no rank waits for a message that
/// cannot come, every send ends, and nothing is left in MPI for a later communicator to find.
class MessageThread {
 public:
  /// Collective. `prepare` runs on the thread, before any call to MPI.
  MessageThread(const Job& job, std::function<void()> prepare);
  MessageThread(const MessageThread&) = delete;
  MessageThread& operator=(const MessageThread&) = delete;
  ~MessageThread();

  [[nodiscard]] const std::shared_ptr<RequestQueue>& request_queue() const {
    return request_queue_;
  }
  [[nodiscard]] int ranks() const { return messages_.size(); }
  [[nodiscard]] int rank() const { return messages_.rank(); }
  void fail(const Error& cause) const { request_queue_->fail(rank(), cause); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Awaited {
    Request request{};
    Clock::time_point since{};
  };
  using Address = std::pair<int, int>;  // A rank and a tag.
  struct Account {
    std::uint64_t sent = 0;
    std::uint64_t arrived = 0;
    std::optional<std::uint64_t> due{};  ///< From its close_notice.

    [[nodiscard]] bool settled() const { return due == arrived; }
  };

  static int on_finalize(MPI_Comm /*self*/, int /*key*/, void* thread, void* /*extra*/);
  void serve();
  void step(std::chrono::microseconds patience);
  [[nodiscard]] bool finished() const;

  void accept(Request request, const std::optional<Error>& cause);
  void start(Request request, MPI_Comm communicator);
  void take(MPI_Message message, Request request);
  void probe_arrivals();
  void match();
  bool match(const Awaited& awaited, std::deque<Arrival>& arrivals);
  void drain();
  void end_transfers();
  void receive_close_notices();
  void send_close_notices(const Error& cause, bool fault);
  void fail_awaited(const Error& cause);

  Communicator messages_;
  Communicator close_notices_;
  std::shared_ptr<RequestQueue> request_queue_ = std::make_shared<RequestQueue>();

  // The thread's own.
  std::vector<Account> accounts_;
  std::map<Address, std::deque<Awaited>> awaited_;
  std::map<Address, std::deque<Arrival>> arrivals_;
  std::vector<MPI_Request> handles_;
  std::vector<Request> under_way_;  // One for each of handles_.
  Clock::time_point last_activity_ = Clock::now();
  bool leaving_ = false;

  int key_ = MPI_KEYVAL_INVALID;  // Of the attribute whose deletion ends the thread.
  std::thread thread_;
};

}  // namespace ringlane::mpi::detail

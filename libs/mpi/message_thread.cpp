#include "mpi/message_thread.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/thread.hpp"

namespace ringlane::mpi::detail {
namespace {

using std::chrono::microseconds;

// MPI moves bytes only while it is called. After any activity the message thread calls it without
// pause for kEagerFor, then every kBusyPause while messages are due, else every kIdlePause for
// close notices.
constexpr microseconds kEagerFor{500};
constexpr microseconds kBusyPause{20};
constexpr microseconds kIdlePause{10'000};

/// Followed by the text of the fault.
struct CloseNotice {
  std::uint64_t sent = 0;
  std::int64_t fault = -1;  ///< An ErrorCode, if not negative.
};

/// Any number of bytes as one item, since MPI counts in `int`.
class Bytes {
 public:
  explicit Bytes(std::size_t size) {
    constexpr std::size_t kPiece = std::size_t{1} << 30;
    if (size <= kPiece) {
      count_ = static_cast<int>(size);
      return;
    }
    std::vector<int> lengths;
    std::vector<MPI_Aint> offsets;
    for (std::size_t offset = 0; offset < size; offset += kPiece) {
      lengths.push_back(static_cast<int>(std::min(kPiece, size - offset)));
      offsets.push_back(static_cast<MPI_Aint>(offset));
    }
    check(MPI_Type_create_hindexed(static_cast<int>(lengths.size()), lengths.data(), offsets.data(),
                                   MPI_BYTE, &type_),
          "describe a large message");
    check(MPI_Type_commit(&type_), "describe a large message");
  }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes() {
    if (type_ != MPI_BYTE) {
      MPI_Type_free(&type_);
    }
  }

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] MPI_Datatype type() const { return type_; }

 private:
  int count_ = 1;
  MPI_Datatype type_ = MPI_BYTE;
};

std::optional<Arrival> probe(const Communicator& communicator) {
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status{};
  int found = 0;
  check(MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator.get(), &found, &message, &status),
        "look for a message");
  if (found == 0) {
    return std::nullopt;
  }
  MPI_Count size = 0;
  check(MPI_Get_elements_x(&status, MPI_BYTE, &size), "measure a message");
  return Arrival{message, status.MPI_SOURCE, status.MPI_TAG, static_cast<std::size_t>(size)};
}

/// A request for which no task waits.
Request request_of(std::string bytes, bool outgoing, const Peer& peer) {
  auto held = std::make_shared<std::string>(std::move(bytes));
  return {outgoing, peer, held->data(), held->size(), [held](const std::optional<Error>&) {}};
}

}  // namespace

void RequestQueue::post(Request request) {
  const std::scoped_lock lock(mutex_);
  if (held_.cause) {
    throw Error(*held_.cause);
  }
  held_.requests.push_back(std::move(request));
  has_changed_ = true;
  changed_.notify_one();
}

void RequestQueue::close(const Error& cause, bool fault) {
  const std::scoped_lock lock(mutex_);
  if (!held_.cause) {
    held_.cause = cause;
    held_.fault = fault;
    has_changed_ = true;
    changed_.notify_one();
  }
}

void RequestQueue::fail(int rank, const Error& cause) {
  close({cause.code(), fmt::format("rank {}: {}", rank, cause.what())}, true);
}

RequestQueue::Collection RequestQueue::collect(microseconds patience) {
  std::unique_lock lock(mutex_);
  if (patience > microseconds::zero()) {
    changed_.wait_for(lock, patience, [this] { return has_changed_; });
  }
  has_changed_ = false;
  return {std::exchange(held_.requests, {}), held_.cause, held_.fault};
}

MessageThread::MessageThread(const Job& job, std::function<void()> prepare)
    : messages_(Communicator::duplicate(job.communicator())),
      close_notices_(Communicator::duplicate(job.communicator())),
      accounts_(static_cast<std::size_t>(job.size())) {
  // The first thing that MPI_Finalize does is to delete the attributes of MPI_COMM_SELF.
  check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key_, nullptr),
        "watch for MPI_Finalize");
  thread_ = start_thread("MPI's messages", [this, prepare = std::move(prepare)] {
    prepare();
    serve();
  });
  MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
}

MessageThread::~MessageThread() {
  if (thread_.joinable()) {
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }
}

int MessageThread::on_finalize(MPI_Comm /*self*/, int /*key*/, void* thread, void* /*extra*/) {
  MessageThread& self = *static_cast<MessageThread*>(thread);
  self.request_queue_->close(
      {ErrorCode::cancelled, "the Messenger was destroyed; first wait for its tasks"}, false);
  self.thread_.join();
  return MPI_SUCCESS;
}

void MessageThread::serve() {
  try {
    while (!finished()) {
      if (Clock::now() - last_activity_ < kEagerFor) {
        std::this_thread::yield();
        step(microseconds::zero());
      } else {
        step(awaited_.empty() && handles_.empty() ? kIdlePause : kBusyPause);
      }
    }
  } catch (const std::exception& error) {
    // The ranks can no longer agree on anything, and MPI may still be writing to users' buffers.
    fmt::print(stderr, "ringlane: rank {}: {}\n", messages_.rank(), error.what());
    MPI_Abort(messages_.get(), 1);
  }
}

void MessageThread::step(microseconds patience) {
  RequestQueue::Collection collection = request_queue_->collect(patience);
  for (Request& request : collection.requests) {
    accept(std::move(request), collection.cause);
  }
  if (collection.cause && !std::exchange(leaving_, true)) {
    fail_awaited(*collection.cause);
    send_close_notices(*collection.cause, collection.fault);
  }
  probe_arrivals();
  leaving_ ? drain() : match();
  receive_close_notices();
  end_transfers();
}

bool MessageThread::finished() const {
  return leaving_ && handles_.empty() && std::ranges::all_of(accounts_, &Account::settled);
}

void MessageThread::accept(Request request, const std::optional<Error>& cause) {
  last_activity_ = Clock::now();
  const Peer peer = request.peer;
  Account& account = accounts_[static_cast<std::size_t>(peer.rank)];
  if (!request.outgoing) {
    awaited_[{peer.rank, peer.tag}].push_back({std::move(request), last_activity_});
  } else if (account.due) {
    const Error gone(
        ErrorCode::task_failed,
        fmt::format("rank {} takes no more messages: it has destroyed its Messenger", peer.rank));
    fail(gone);
    request.on_end(cause.value_or(gone));
  } else {
    ++account.sent;
    start(std::move(request), messages_.get());
  }
}

void MessageThread::start(Request request, MPI_Comm communicator) {
  const Bytes bytes(request.size_bytes);
  check(MPI_Isend(request.data, bytes.count(), bytes.type(), request.peer.rank, request.peer.tag,
                  communicator, &handles_.emplace_back()),
        "send a message");
  under_way_.push_back(std::move(request));
}

void MessageThread::take(MPI_Message message, Request request) {
  const Bytes bytes(request.size_bytes);
  check(MPI_Imrecv(request.data, bytes.count(), bytes.type(), &message, &handles_.emplace_back()),
        "receive a message");
  under_way_.push_back(std::move(request));
  last_activity_ = Clock::now();
}

void MessageThread::probe_arrivals() {
  while (const std::optional<Arrival> arrival = probe(messages_)) {
    ++accounts_[static_cast<std::size_t>(arrival->rank)].arrived;
    arrivals_[{arrival->rank, arrival->tag}].push_back(*arrival);
  }
}

void MessageThread::match() {
  for (auto& [address, line] : awaited_) {
    while (!line.empty() && match(line.front(), arrivals_[address])) {
      line.pop_front();
    }
  }
  std::erase_if(awaited_, [](const auto& entry) { return entry.second.empty(); });
}

/// Returns whether its message has begun to arrive. If that cannot happen, breaks the messenger.
bool MessageThread::match(const Awaited& awaited, std::deque<Arrival>& arrivals) {
  const Request& request = awaited.request;
  const auto give_up = [&](ErrorCode code, std::string_view why) {
    fail({code, fmt::format("the message from rank {} with tag {} {}", request.peer.rank,
                            request.peer.tag, why)});
    return false;
  };
  if (!arrivals.empty()) {
    const Arrival arrival = arrivals.front();
    if (arrival.size_bytes != request.size_bytes) {
      return give_up(ErrorCode::task_failed,
                     fmt::format("has {} bytes, but its buffer has {}; receive into a view of "
                                 "the message's size",
                                 arrival.size_bytes, request.size_bytes));
    }
    arrivals.pop_front();
    take(arrival.message, request);
    return true;
  }
  if (accounts_[static_cast<std::size_t>(request.peer.rank)].settled()) {
    return give_up(ErrorCode::task_failed, "cannot come: that rank has destroyed its Messenger");
  }
  if (Clock::now() - awaited.since > request.peer.timeout) {
    return give_up(ErrorCode::timeout, "did not come within Peer::timeout");
  }
  return false;
}

void MessageThread::drain() {
  for (const auto& [address, line] : std::exchange(arrivals_, {})) {
    for (const Arrival& arrival : line) {
      take(arrival.message, request_of(std::string(arrival.size_bytes, '\0'), false, {}));
    }
  }
}

void MessageThread::end_transfers() {
  if (handles_.empty()) {
    return;
  }
  int count = 0;
  std::vector<int> ended(handles_.size());
  check(MPI_Testsome(static_cast<int>(handles_.size()), handles_.data(), &count, ended.data(),
                     MPI_STATUSES_IGNORE),
        "move a message");
  for (const int index : std::span{ended}.first(static_cast<std::size_t>(count))) {
    std::exchange(under_way_[static_cast<std::size_t>(index)].on_end, {})(std::nullopt);
    last_activity_ = Clock::now();
  }
  std::erase(handles_, MPI_REQUEST_NULL);
  std::erase_if(under_way_, [](const Request& request) { return !request.on_end; });
}

void MessageThread::receive_close_notices() {
  while (std::optional<Arrival> arrival = probe(close_notices_)) {
    std::string bytes(arrival->size_bytes, '\0');
    check(MPI_Mrecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, &arrival->message,
                    MPI_STATUS_IGNORE),
          "receive a close notice");
    CloseNotice close_notice;
    std::memcpy(&close_notice, bytes.data(), sizeof close_notice);
    accounts_[static_cast<std::size_t>(arrival->rank)].due = close_notice.sent;
    if (close_notice.fault >= 0) {
      request_queue_->close(
          {static_cast<ErrorCode>(close_notice.fault), bytes.substr(sizeof close_notice)}, true);
    }
    last_activity_ = Clock::now();
  }
}

void MessageThread::send_close_notices(const Error& cause, bool fault) {
  for (int rank = 0; const Account& account : accounts_) {
    const CloseNotice close_notice{account.sent,
                                   fault ? static_cast<std::int64_t>(cause.code()) : -1};
    std::string bytes(reinterpret_cast<const char*>(&close_notice), sizeof close_notice);
    start(request_of(bytes + cause.what(), true, {rank++}), close_notices_.get());
  }
  last_activity_ = Clock::now();
}

void MessageThread::fail_awaited(const Error& cause) {
  for (const auto& [address, line] : std::exchange(awaited_, {})) {
    for (const Awaited& awaited : line) {
      awaited.request.on_end(cause);
    }
  }
}

}  // namespace ringlane::mpi::detail

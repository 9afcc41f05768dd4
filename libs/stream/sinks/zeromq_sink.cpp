// The sink zmq+tcp://.
#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>
#include <set>
#include <utility>

#include "io/endpoint.hpp"
#include "stream/sinks/forwarders.hpp"
#include "stream/support.hpp"
#include "stream/zeromq_socket.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr int kWaitMilliseconds = 5;
constexpr const char* kMonitor = "inproc://monitor";

class ZeromqSink final : public Sink {
 public:
  explicit ZeromqSink(const std::string& address) : socket_(std::in_place, address, ZMQ_PUSH) {
    const std::size_t colon = address.rfind(':');
    if (colon == std::string::npos || !io::parse_port(address.substr(colon + 1))) {
      refuse("'{}' names no port to send from; write zmq+tcp://ADDRESS:PORT", socket_->name());
    }
    socket_->set(ZMQ_SNDTIMEO, kWaitMilliseconds);
    socket_->check(zmq().zmq_socket_monitor(socket_->get(), kMonitor,
                                            ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED) == 0);
    monitor_.reset(zmq().zmq_socket(socket_->context(), ZMQ_PAIR));
    const int unlimited = 0;
    socket_->check(monitor_ &&
                   zmq().zmq_setsockopt(monitor_.get(), ZMQ_RCVHWM, &unlimited, sizeof unlimited) ==
                       0 &&
                   zmq().zmq_connect(monitor_.get(), kMonitor) == 0);
    socket_->check(zmq().zmq_bind(socket_->get(), socket_->endpoint().c_str()) == 0);
    std::array<char, 256> bound{};
    std::size_t size = bound.size();
    socket_->check(zmq().zmq_getsockopt(socket_->get(), ZMQ_LAST_ENDPOINT, bound.data(), &size) ==
                   0);
    name_ = fmt::format("zmq+{}", bound.data());
  }

  ~ZeromqSink() override { close_sockets(); }

  [[nodiscard]] std::vector<std::string> outputs() const override { return {name_}; }

  void open(const SinkSetup& setup) override {
    if (!socket_) {
      refuse("'{}' has served a pipeline already; open it again", name_);
    }
    constexpr std::size_t kMaxMessages = 1000;  // ZeroMQ's own limit, by default.
    setup_ = setup;
    max_unsent_ = setup.overflow == Overflow::newest
                      ? 1
                      : std::clamp<std::size_t>(kForwardedBytes / setup.row_bytes, 2, kMaxMessages);
  }

  void write(const Result& result, std::span<const std::byte> row) override {
    if (!result.rejected && !(wait_until_fewer_than(max_unsent_) && send(row))) {
      warn_of_unsent();
    }
  }

  void close(bool /*failed*/) override {
    if (socket_ && !(wait_until_fewer_than(1) && wait_for_connections())) {
      warn_of_unsent();
    }
    close_sockets();
  }

 private:
  /// An event for a monitor that has no reader would block ZeroMQ's thread.
  void close_sockets() {
    if (socket_) {
      zmq().zmq_socket_monitor(socket_->get(), nullptr, 0);
    }
    monitor_.reset();
    socket_.reset();
  }

  /// ZeroMQ calls it, on any thread, once it has no more need of a message.
  static void release(void* bytes, void* unsent) {
    std::free(bytes);
    --*static_cast<std::atomic<std::size_t>*>(unsent);
  }

  bool wait_until_fewer_than(std::size_t messages) {
    for (Backoff backoff(Awaited::input); unsent_.load() >= messages; backoff.pause()) {
      std::ignore = socket_->ready_for(ZMQ_POLLOUT);  // Frees the messages of a reader that left.
      if (setup_.give_up()) {
        return false;
      }
    }
    return true;
  }

  /// ZeroMQ frees small messages once it has copied them to a buffer for the connection, and
  /// closing loses that buffer, whatever ZMQ_LINGER says. It is empty once the connection has had
  /// room for a while.
  bool wait_for_connections() {
    constexpr int kQuietChecks = 10;
    for (int quiet = 0; quiet < kQuietChecks;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(kWaitMilliseconds));
      read_monitor();
      const auto has_room = [](int descriptor) {
        pollfd connection{.fd = descriptor, .events = POLLOUT, .revents = 0};
        return poll(&connection, 1, 0) > 0;
      };
      quiet = std::ranges::all_of(connections_, has_room) ? quiet + 1 : 0;
      if (quiet == 0 && setup_.give_up()) {
        return false;
      }
    }
    return true;
  }

  /// An event has two parts: its kind in 16 bits and a descriptor in 32, and then an address.
  void read_monitor() {
    std::array<std::byte, 6> event{};
    while (zmq().zmq_recv(monitor_.get(), event.data(), event.size(), ZMQ_DONTWAIT) >= 0) {
      std::uint16_t kind = 0;
      int descriptor = 0;
      std::memcpy(&kind, event.data(), sizeof kind);
      std::memcpy(&descriptor, &event[sizeof kind], sizeof descriptor);
      connections_.erase(descriptor);
      if (kind == ZMQ_EVENT_ACCEPTED) {
        connections_.insert(descriptor);
      }
      zmq().zmq_recv(monitor_.get(), event.data(), event.size(), 0);
    }
  }

  bool send(std::span<const std::byte> row) {
    auto* copy = static_cast<std::byte*>(std::malloc(std::max<std::size_t>(row.size(), 1)));
    zmq_msg_t message;
    if (copy == nullptr ||
        zmq().zmq_msg_init_data(&message, copy, row.size(), release, &unsent_) != 0) {
      std::free(copy);
      throw std::bad_alloc();
    }
    const std::unique_ptr<zmq_msg_t, int (*)(zmq_msg_t*)> owner(&message, zmq().zmq_msg_close);
    ++unsent_;
    std::ranges::copy(row, copy);
    while (zmq().zmq_msg_send(&message, socket_->get(), 0) < 0) {
      socket_->check(zmq().zmq_errno() == EAGAIN || zmq().zmq_errno() == EINTR);
      if (setup_.give_up()) {
        return false;
      }
    }
    return true;
  }

  void warn_of_unsent() {
    if (!std::exchange(has_warned_, true)) {
      setup_.warn(fmt::format("nothing read {}, so the last rows were not sent", name_));
    }
  }

  std::atomic<std::size_t> unsent_{0};  // Messages that ZeroMQ holds. It outlives the socket.
  std::optional<ZeromqSocket> socket_;
  std::unique_ptr<void, int (*)(void*)> monitor_{nullptr, zmq().zmq_close};
  std::set<int> connections_;
  std::string name_;
  SinkSetup setup_;
  std::size_t max_unsent_ = 1;
  bool has_warned_ = false;
};

}  // namespace

std::shared_ptr<Sink> open_zeromq_sink(const std::string& address) {
  return std::make_shared<ZeromqSink>(address);
}

}  // namespace ringlane::stream::detail

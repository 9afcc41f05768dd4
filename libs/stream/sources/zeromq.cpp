// The input zmq+tcp://.
#include <fmt/core.h>
#include <zmq.h>

#include <algorithm>
#include <cerrno>
#include <ringlane/error.hpp>

#include "stream/sources/input.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kMessageBytes = std::size_t{1} << 20U;
// What ZeroMQ holds for us before it pushes back, and so what a finishing input still takes.
constexpr int kQueuedMessages = 1000;

class Part {
 public:
  Part() { zmq_msg_init(&message_); }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part() { zmq_msg_close(&message_); }

  bool receive(void* socket) { return zmq_msg_recv(&message_, socket, 0) >= 0; }
  [[nodiscard]] bool last() const { return zmq_msg_more(&message_) == 0; }
  std::span<const std::byte> bytes() {
    return {static_cast<const std::byte*>(zmq_msg_data(&message_)), zmq_msg_size(&message_)};
  }

 private:
  zmq_msg_t message_{};
};

class ZeromqInput final : public Socket {
 public:
  ZeromqInput(std::string address, Intake& intake) : address_(std::move(address)), intake_(intake) {
    const std::size_t colon = address_.rfind(':');
    if (colon == std::string::npos || parse_port(address_.substr(colon + 1)).value_or(0) == 0) {
      refuse("'zmq+tcp://{}' names no port to connect to; write zmq+tcp://ADDRESS:PORT", address_);
    }
    const std::optional<std::string>& prefix = intake.options().subscribe;
    socket_.reset(zmq_socket(context_.get(), prefix ? ZMQ_SUB : ZMQ_PULL));
    check(socket_ != nullptr);
    set(ZMQ_LINGER, 0);
    set(ZMQ_RCVTIMEO, kIdleMilliseconds);
    set(ZMQ_RCVHWM, kQueuedMessages);
    set(ZMQ_MAXMSGSIZE, std::int64_t{kMaxPageBytes});
    set(ZMQ_IPV6, address_.starts_with('[') ? 1 : 0);
    if (prefix) {
      check(zmq_setsockopt(socket_.get(), ZMQ_SUBSCRIBE, prefix->data(), prefix->size()) == 0);
    }
    const std::string endpoint = (colon == 0 ? "tcp://127.0.0.1" : "tcp://") + address_;
    check(zmq_connect(socket_.get(), endpoint.c_str()) == 0);
  }

  [[nodiscard]] std::size_t packet_bytes() const override { return kMessageBytes; }

  void receive(std::size_t input) override {
    int allowance = kQueuedMessages;
    while (allowance > 0 && !intake_.stopping()) {
      const bool finishing = intake_.finishing();
      const std::optional<Packet> packet = next();
      if (packet ? !intake_.take(input, {&*packet, 1}) : finishing) {
        return;
      }
      if (!packet || !readable()) {
        intake_.idle();
      }
      allowance -= finishing ? 1 : 0;
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) {
      const int error = zmq_errno();
      throw Error(error == EINVAL ? ErrorCode::invalid_argument : ErrorCode::system,
                  fmt::format("'zmq+tcp://{}': {}", address_, zmq_strerror(error)));
    }
  }

  template <class T>
  void set(int option, T value) {
    check(zmq_setsockopt(socket_.get(), option, &value, sizeof value) == 0);
  }

  [[nodiscard]] bool readable() const {
    int events = 0;
    std::size_t size = sizeof events;
    zmq_getsockopt(socket_.get(), ZMQ_EVENTS, &events, &size);
    return (events & ZMQ_POLLIN) != 0;
  }

  /// The parts of a message, which arrive together, are joined.
  std::optional<Packet> next() {
    if (!part_.receive(socket_.get())) {
      check(zmq_errno() == EAGAIN || zmq_errno() == EINTR);
      return std::nullopt;
    }
    if (part_.last()) {
      return Packet{part_.bytes(), part_.bytes().size()};
    }
    const std::size_t limit_bytes = intake_.producer().shape().page_bytes + 2 * kMaxHeaderBytes;
    std::size_t size = 0;
    joined_.clear();
    while (true) {
      const std::span<const std::byte> bytes = part_.bytes();
      size += bytes.size();
      if (size <= limit_bytes) {
        joined_.insert(joined_.end(), bytes.begin(), bytes.end());
      }
      if (part_.last()) {
        return Packet{joined_, size};
      }
      while (!part_.receive(socket_.get())) {
        check(zmq_errno() == EINTR);
      }
    }
  }

  static int end_context(void* context) {
    while (zmq_ctx_term(context) != 0 && zmq_errno() == EINTR) {
    }
    return 0;
  }

  std::string address_;
  Intake& intake_;
  std::unique_ptr<void, int (*)(void*)> context_{zmq_ctx_new(), end_context};
  std::unique_ptr<void, int (*)(void*)> socket_{nullptr, zmq_close};
  Part part_;
  std::vector<std::byte> joined_;
};

}  // namespace

std::unique_ptr<Socket> open_zeromq(const std::string& address, Intake& intake) {
  return std::make_unique<ZeromqInput>(address, intake);
}

}  // namespace ringlane::stream::detail

// The input zmq+tcp://.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "stream/sources/input.hpp"
#include "stream/support.hpp"
#include "stream/zeromq_socket.hpp"

namespace ringlane::stream::detail {
namespace {

constexpr std::size_t kMessageBytes = std::size_t{1} << 20U;
// What ZeroMQ holds for us before it pushes back, and so what a finishing input still takes.
constexpr int kQueuedMessages = 1000;

class MessagePart {
 public:
  MessagePart() { zmq().zmq_msg_init(&message_); }
  MessagePart(const MessagePart&) = delete;
  MessagePart& operator=(const MessagePart&) = delete;
  ~MessagePart() { zmq().zmq_msg_close(&message_); }

  bool receive(void* socket) { return zmq().zmq_msg_recv(&message_, socket, 0) >= 0; }
  void share(MessagePart& other) { zmq().zmq_msg_copy(&message_, &other.message_); }
  [[nodiscard]] bool last() const { return zmq().zmq_msg_more(&message_) == 0; }
  std::span<const std::byte> bytes() {
    return {static_cast<const std::byte*>(zmq().zmq_msg_data(&message_)),
            zmq().zmq_msg_size(&message_)};
  }

 private:
  zmq_msg_t message_{};
};

class ZeromqInput final : public Socket {
 public:
  ZeromqInput(const std::string& address, Intake& intake)
      : intake_(intake), socket_(address, intake.options().subscribe ? ZMQ_SUB : ZMQ_PULL) {
    const std::size_t colon = address.rfind(':');
    if (colon == std::string::npos || io::parse_port(address.substr(colon + 1)).value_or(0) == 0) {
      refuse("'{}' names no port to connect to; write zmq+tcp://ADDRESS:PORT", socket_.name());
    }
    socket_.set(ZMQ_RCVTIMEO, kIdleMilliseconds);
    socket_.set(ZMQ_RCVHWM, kQueuedMessages);
    socket_.set(ZMQ_MAXMSGSIZE, std::int64_t{kMaxPageBytes});
    if (const std::optional<std::string>& prefix = intake.options().subscribe) {
      socket_.check(
          zmq().zmq_setsockopt(socket_.get(), ZMQ_SUBSCRIBE, prefix->data(), prefix->size()) == 0);
    }
    socket_.check(zmq().zmq_connect(socket_.get(), socket_.endpoint().c_str()) == 0);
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
      if (!packet || !socket_.ready_for(ZMQ_POLLIN)) {
        intake_.idle();
      }
      allowance -= finishing ? 1 : 0;
    }
  }

 private:
  std::optional<Packet> next() {
    if (!part_.receive(socket_.get())) {
      socket_.check(zmq().zmq_errno() == EAGAIN || zmq().zmq_errno() == EINTR);
      return std::nullopt;
    }
    const std::optional<std::size_t> wanted = intake_.options().part;
    const Packet packet = wanted == kAllParts && !part_.last() ? join_parts() : pick_part(wanted);
    has_received_ = true;
    return packet;
  }

  /// The parts of a message arrive together. Returns false after the last.
  bool next_part() {
    if (part_.last()) {
      return false;
    }
    while (!part_.receive(socket_.get())) {
      socket_.check(zmq().zmq_errno() == EINTR);
    }
    return true;
  }

  Packet join_parts() {
    const std::size_t limit_bytes = intake_.producer().shape().page_bytes + 2 * kMaxHeaderBytes;
    std::size_t size = 0;
    joined_.clear();
    do {
      const std::span<const std::byte> bytes = part_.bytes();
      size += bytes.size();
      if (size <= limit_bytes) {
        joined_.insert(joined_.end(), bytes.begin(), bytes.end());
      }
    } while (next_part());
    return {joined_, size};
  }

  Packet pick_part(std::optional<std::size_t> wanted) {
    const std::size_t index = wanted == kAllParts ? 0 : wanted.value_or(0);
    sizes_.clear();
    do {
      sizes_.push_back(part_.bytes().size());
      if (sizes_.size() == index + 1) {
        chosen_.share(part_);
      }
    } while (next_part());
    if (!wanted && sizes_.size() > 1) {
      const std::string trouble = fmt::format(
          "'{}' sent a message of {} parts, of {} bytes; pick the part that holds the data, "
          "counting from 0 (--part N), or have them joined (--part all)",
          socket_.name(), sizes_.size(), list_sizes());
      if (!has_received_) {
        refuse("{}", trouble);
      }
      intake_.warnings().once("{}; until then such messages are malformed", trouble);
      return {.fault = Drop::malformed};
    }
    if (index >= sizes_.size()) {
      intake_.warnings().once(
          "messages that have no part {} are filtered; the first had parts of {} bytes", index,
          list_sizes());
      return {.fault = Drop::filtered};
    }
    return {chosen_.bytes(), chosen_.bytes().size()};
  }

  [[nodiscard]] std::string list_sizes() const {
    constexpr std::size_t kListed = 16;
    return fmt::format("{}{}",
                       fmt::join(std::span{sizes_}.first(std::min(kListed, sizes_.size())), ", "),
                       sizes_.size() > kListed ? ", ..." : "");
  }

  Intake& intake_;
  ZeromqSocket socket_;
  MessagePart part_;
  MessagePart chosen_;
  std::vector<std::size_t> sizes_;  // Of the last message's parts.
  std::vector<std::byte> joined_;
  bool has_received_ = false;
};

}  // namespace

std::unique_ptr<Socket> open_zeromq(const std::string& address, Intake& intake) {
  return std::make_unique<ZeromqInput>(address, intake);
}

}  // namespace ringlane::stream::detail

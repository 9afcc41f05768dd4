// The input udp://.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <ringlane/error.hpp>
#include <system_error>

#include "stream/sources/input.hpp"
#include "stream/system.hpp"

namespace ringlane::stream::detail {
namespace {

// Enough to spread a system call's cost, while a batch of jumbo packets stays in the cache.
constexpr std::size_t kBatchPackets = 32;
// The least that the kernel charges a socket's buffer for a datagram, besides its bytes.
constexpr std::size_t kDatagramOverheadBytes = 256;

using Address = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// "HOST:PORT", "[IPV6]:PORT", ":PORT" or "PORT".
Address resolve(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const std::string port = colon == std::string::npos ? text : text.substr(colon + 1);
  std::string host = colon == std::string::npos ? "" : text.substr(0, colon);
  if (!io::parse_port(port)) {
    refuse("'udp://{}' names no port; write udp://ADDRESS:PORT", text);
  }
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  // localhost may resolve to ::1 first, where most senders do not look.
  if (host.empty() || host == "localhost") {
    host = "127.0.0.1";
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    refuse("'udp://{}': {}", text, gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

bool is_multicast(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    return IN6_IS_ADDR_MULTICAST(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  return IN_MULTICAST(ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr));
}

/// From its name or one of its addresses. 0, for no name, leaves the choice to the system.
unsigned interface_index(const std::string& name) {
  const std::optional<io::Endpoint> wanted = io::Endpoint::parse(name);
  unsigned index = if_nametoindex(name.c_str());
  if (ifaddrs* all = nullptr; wanted && getifaddrs(&all) == 0) {
    for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
      const int family = each->ifa_addr == nullptr ? AF_UNSPEC : each->ifa_addr->sa_family;
      if ((family == AF_INET || family == AF_INET6) &&
          io::Endpoint::of(each->ifa_addr) == *wanted) {
        index = if_nametoindex(each->ifa_name);
      }
    }
    freeifaddrs(all);
  }
  if (index == 0 && !name.empty()) {
    refuse("no network interface has the name or address '{}'; `ip address` lists them", name);
  }
  return index;
}

/// One thread's call of recvmmsg. A datagram that is a page goes straight into the ring. A frame's
/// packet cannot, since only its header tells where it belongs.
class Batch {
 public:
  explicit Batch(Intake& intake)
      : producer_(intake.producer()),
        into_ring_(!intake.options().frames && intake.options().header_bytes == 0) {}

  /// Takes up to `count` datagrams that are waiting. Leaves errno set if there are none.
  std::span<const Packet> receive(int socket, std::size_t count) {
    const std::size_t claimed = into_ring_ ? claim(count) : 0;
    count = into_ring_ ? std::max<std::size_t>(claimed, 1) : count;
    for (std::size_t i = 0; i < count; ++i) {
      const std::span<std::byte> room =
          claimed > 0 ? pages_[i].bytes.first(producer_.shape().page_bytes)
                      : std::span{&scratch_[i * kDatagramBytes], kDatagramBytes};
      vectors_[i] = {room.data(), room.size()};
      messages_[i].msg_hdr.msg_iov = &vectors_[i];
      messages_[i].msg_hdr.msg_iovlen = 1;
      messages_[i].msg_hdr.msg_name = &senders_[i];
      messages_[i].msg_hdr.msg_namelen = sizeof senders_[i];
    }
    // With MSG_TRUNC, a datagram that does not fit still tells its size.
    const int status = recvmmsg(socket, messages_.data(), count, MSG_DONTWAIT | MSG_TRUNC, nullptr);
    const int error = errno;
    const auto received = static_cast<std::size_t>(std::max(status, 0));
    for (std::size_t i = 0; i < received; ++i) {
      const std::size_t size = messages_[i].msg_len;
      packets_[i] = {.bytes = {static_cast<const std::byte*>(vectors_[i].iov_base),
                               std::min(size, vectors_[i].iov_len)},
                     .size = size,
                     .page = claimed > 0 ? std::optional(pages_[i]) : std::nullopt,
                     .ring_was_full = into_ring_ && claimed == 0,
                     .sender = io::Endpoint::of(reinterpret_cast<const sockaddr*>(&senders_[i]))};
    }
    for (std::size_t i = received; i < claimed; ++i) {
      producer_.release(pages_[i]);
    }
    drained_ = received < count;
    errno = error;
    return std::span{packets_}.first(received);
  }

  /// Whether the last call left the socket empty.
  [[nodiscard]] bool drained() const { return drained_; }

 private:
  std::size_t claim(std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::optional<Page> page = i == 0 ? producer_.claim() : producer_.try_claim();
      if (!page) {
        return i;
      }
      pages_[i] = *page;
    }
    return count;
  }

  Producer& producer_;
  bool into_ring_;
  bool drained_ = true;
  std::vector<std::byte> scratch_ =
      std::vector<std::byte>((into_ring_ ? 1 : kBatchPackets) * kDatagramBytes);
  std::array<Page, kBatchPackets> pages_{};
  std::array<iovec, kBatchPackets> vectors_{};
  std::array<sockaddr_in6, kBatchPackets> senders_{};
  std::array<mmsghdr, kBatchPackets> messages_{};
  std::array<Packet, kBatchPackets> packets_{};
};

class UdpInput final : public Socket {
 public:
  UdpInput(std::string name, Intake& intake) : name_(std::move(name)), intake_(intake) {
    const Address address = resolve(name_);
    socket_ = OwnedDescriptor(socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!socket_) {
      fail(ErrorCode::system, "open a socket for");
    }
    enlarge_buffer();
    if (is_multicast(address->ai_addr)) {
      join(*address);
    } else if (!intake.options().multicast_interface.empty()) {
      refuse(
          "'udp://{}' is no multicast group, so it takes no interface; listen on the interface's "
          "address",
          name_);
    }
    if (bind(socket_.get(), address->ai_addr, address->ai_addrlen) != 0) {
      fail(ErrorCode::invalid_argument, "listen on");
    }
    report_.listening = bound_address();
  }

  [[nodiscard]] std::size_t packet_bytes() const override { return kDatagramBytes; }
  [[nodiscard]] InputReport report() const override { return report_; }
  [[nodiscard]] unsigned threads() const override { return intake_.options().udp_threads; }

  void receive(std::size_t input) override {
    Batch batch(intake_);
    std::size_t wanted = 2;
    std::size_t unaudited = 0;  // Datagrams since the kernel was last asked for its drops.
    // A sender that never pauses must not keep a finishing input going: take one buffer's worth.
    auto allowance = static_cast<std::int64_t>(2 * report_.socket_buffer_bytes + kDatagramBytes);
    while (allowance > 0 && !intake_.stopping() && !ended_.load(std::memory_order_relaxed)) {
      const bool finishing = intake_.finishing();
      if (batch.drained() && !readable(finishing)) {
        count_kernel_drops();
        intake_.idle();
        allowance = finishing ? 0 : allowance;
        continue;
      }
      const std::span<const Packet> packets = batch.receive(socket_.get(), wanted);
      if (packets.empty() && errno != EAGAIN && errno != EINTR) {
        fail(ErrorCode::system, "receive from");
      }
      if (!intake_.take(input, packets)) {
        ended_.store(true, std::memory_order_relaxed);
      }
      for (const Packet& packet : finishing ? packets : packets.first(0)) {
        allowance -= static_cast<std::int64_t>(packet.size + kDatagramOverheadBytes);
      }
      if (batch.drained()) {
        intake_.idle();
      }
      unaudited += packets.size();
      if (unaudited >= kBatchPackets) {
        unaudited = 0;
        count_kernel_drops();
      }
      // Pages are claimed for the whole batch, so it is no larger than the traffic calls for.
      wanted = std::clamp<std::size_t>(2 * packets.size(), 2, kBatchPackets);
    }
    count_kernel_drops();
  }

 private:
  [[noreturn]] void fail(ErrorCode code, std::string_view verb) const {
    const std::string cause = std::generic_category().message(errno);
    throw Error(code, fmt::format("cannot {} udp://{}: {}", verb, name_, cause));
  }

  /// Other programs may listen to the same group and port. Binding to the group's address then
  /// keeps other groups out.
  void join(addrinfo& group) {
    const bool six = group.ai_family == AF_INET6;
    group_req request{};
    request.gr_interface = interface_index(intake_.options().multicast_interface);
    if (auto* address = reinterpret_cast<sockaddr_in6*>(group.ai_addr); six) {
      // The group may name its interface itself, as in [ff02::1%eth0].
      request.gr_interface =
          request.gr_interface != 0 ? request.gr_interface : address->sin6_scope_id;
      address->sin6_scope_id = request.gr_interface;
    }
    std::memcpy(&request.gr_group, group.ai_addr, group.ai_addrlen);
    const int on = 1;
    if (setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(socket_.get(), six ? IPPROTO_IPV6 : IPPROTO_IP, MCAST_JOIN_GROUP, &request,
                   sizeof request) != 0) {
      refuse(
          "cannot join the group udp://{}: {}; name the interface that receives it (--interface)",
          name_, std::generic_category().message(errno));
    }
  }

  void enlarge_buffer() {
    const int asked = static_cast<int>(intake_.options().socket_buffer_bytes);
    // The first is for a process with CAP_NET_ADMIN. The second stops at net.core.rmem_max.
    if (setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &asked, sizeof asked) != 0 &&
        setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &asked, sizeof asked) != 0) {
      fail(ErrorCode::system, "size the buffer of");
    }
    int doubled = 0;  // The kernel adds as much again for its own bookkeeping.
    socklen_t size = sizeof doubled;
    getsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &doubled, &size);
    report_.socket_buffer_bytes = static_cast<std::size_t>(doubled / 2);
  }

  [[nodiscard]] std::string bound_address() const {
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (getsockname(socket_.get(), address, &size) != 0) {
      fail(ErrorCode::system, "learn the port of");
    }
    return to_string(io::Endpoint::of(address));
  }

  [[nodiscard]] bool readable(bool at_once) const {
    pollfd wanted{.fd = socket_.get(), .events = POLLIN, .revents = 0};
    return poll(&wanted, 1, at_once || intake_.options().busy_poll ? 0 : kIdleMilliseconds) > 0;
  }

  /// SO_RXQ_OVFL would tell of drops only with a later datagram, and so never of the last ones.
  void count_kernel_drops() {
    const std::scoped_lock lock(drops_mutex_);
    std::array<std::uint32_t, SK_MEMINFO_VARS> info{};
    socklen_t size = sizeof info;
    if (getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, info.data(), &size) != 0) {
      intake_.warnings().once("this kernel does not tell what {} drops; follow a counter instead",
                              report_.listening);
      return;
    }
    const std::uint32_t fresh = info[SK_MEMINFO_DROPS] - kernel_drops_;
    if (fresh != 0) {
      kernel_drops_ += fresh;
      intake_.take_lost(fresh);
      intake_.warnings().once(
          "the kernel drops datagrams for {}, whose buffer has {} bytes; ask for more, and raise "
          "net.core.rmem_max to allow it",
          report_.listening, report_.socket_buffer_bytes);
    }
  }

  std::string name_;
  Intake& intake_;
  OwnedDescriptor socket_;
  InputReport report_;
  std::atomic<bool> ended_ = false;  // Any of its threads sets it. Relaxed: it orders nothing.
  std::mutex drops_mutex_;
  std::uint32_t kernel_drops_ = 0;
};

}  // namespace

std::unique_ptr<Socket> open_udp(const std::string& address, Intake& intake) {
  return std::make_unique<UdpInput>(address, intake);
}

}  // namespace ringlane::stream::detail

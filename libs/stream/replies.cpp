#include "stream/replies.hpp"

#include <endian.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <cstring>

#include "base/thread.hpp"

namespace ringlane::stream::detail {
namespace {

/// Little-endian.
struct ReplyDatagram {
  std::uint32_t version;
  std::uint32_t reserved;
  std::uint64_t sequence;
  std::uint64_t value;
};
constexpr std::uint32_t kReplyVersion = 1;

/// The clocks drift apart by up to a microsecond in this time.
constexpr std::chrono::milliseconds kClockPeriod{100};

}  // namespace

Replier::Replier(const Device& device, std::string udp) : udp_(std::move(udp)) {
  if (!udp_.empty()) {
    open_socket();
    return;
  }
  if (!device.capabilities().shared_addresses) {
    return;  // The host sends each reply, and notes the time by its own clock.
  }
  compare_clocks(device);
  clock_thread_ =
      start_thread<std::jthread>("reply clock", [this, device](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any never;
        try {
          while (!never.wait_for(lock, stop, kClockPeriod, [&] { return stop.stop_requested(); })) {
            compare_clocks(device);
          }
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
          // A lost device fails the stages too.
        }
      });
}

void Replier::compare_clocks(const Device& device) {
  const ClockReading now = device.read_clock();
  device_to_system_ns_.store(static_cast<std::int64_t>(now.system_ns - now.device_ns));
}

void Replier::open_socket() {
  const std::size_t colon = udp_.rfind(':');
  std::string host = udp_.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : udp_.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  std::uint16_t number = 0;
  const char* const end = port.data() + port.size();
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (std::from_chars(port.data(), end, number).ptr != end || number == 0 ||
      getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) {
    refuse("stream: replies cannot go to '{}'; write it like 127.0.0.1:5000 or [::1]:5000", udp_);
  }
  address_bytes_ = found->ai_addrlen;
  std::memcpy(&address_, found->ai_addr, address_bytes_);
  freeaddrinfo(found);
  // Not connected, so that a receiver which is not listening yet does not end the run.
  socket_ = OwnedDescriptor(socket(address_.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket_) {
    fail_to("open a socket for replies to " + udp_);
  }
}

std::int64_t Replier::finish(std::uint64_t sequence, const abi::PageRecord& record,
                             std::int64_t ended_ns) const {
  if (!socket_) {
    return std::min(ended_ns,
                    static_cast<std::int64_t>(record.replied_ns) + device_to_system_ns_.load());
  }
  const ReplyDatagram datagram{htole32(kReplyVersion), 0, htole64(sequence), htole64(record.reply)};
  while (sendto(socket_.get(), &datagram, sizeof datagram, 0,
                reinterpret_cast<const sockaddr*>(&address_), address_bytes_) < 0) {
    if (errno != EINTR) {
      fail_to("send a reply to " + udp_);
    }
  }
  return now_ns();
}

}  // namespace ringlane::stream::detail

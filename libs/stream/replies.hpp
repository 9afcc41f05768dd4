// The host's part in replies: sending them by UDP, and telling when they left.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <ringlane/device.hpp>
#include <ringlane/device/stream_abi.hpp>
#include <string>
#include <thread>

#include "stream/system.hpp"

namespace ringlane::stream::detail {

class Replier {
 public:
  /// `udp` is "ADDRESS:PORT", or empty. Throws Error if it is anything else.
  Replier(const Device& device, std::string udp);

  /// For a page that has a reply, and whose tasks were seen to have ended at `ended_ns`. Sends the
  /// datagram, if any, and returns when the reply left, in CLOCK_MONOTONIC.
  [[nodiscard]] std::int64_t finish(std::uint64_t sequence, const abi::PageRecord& record,
                                    std::int64_t ended_ns) const;

 private:
  void open_socket();
  void compare_clocks(const Device& device);

  std::string udp_;
  OwnedDescriptor socket_;
  sockaddr_storage address_{};
  socklen_t address_bytes_ = 0;
  std::atomic<std::int64_t> device_to_system_ns_{0};
  std::jthread clock_thread_;  // Reading a GPU's clock would hold up the results for too long.
};

}  // namespace ringlane::stream::detail

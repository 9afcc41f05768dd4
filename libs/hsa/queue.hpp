#pragma once

#include <atomic>
#include <vector>

#include "hsa/reservations.hpp"
#include "hsa/signal.hpp"
#include "hsa/waiting.hpp"

namespace ringlane::hsa {

/// What every kind of AQL packet has in common.
struct alignas(64) Packet {
  std::uint16_t header = HSA_PACKET_TYPE_INVALID;
  std::byte body[54]{};
  hsa_signal_t completion_signal{};
};
static_assert(sizeof(Packet) == sizeof(hsa_kernel_dispatch_packet_t));

using QueueCallback = void (*)(hsa_status_t status, hsa_queue_t* source, void* data);

/// What a hsa_queue_t* points to.
struct AqlQueue : hsa_queue_t {
  AqlQueue(std::uint32_t packets, hsa_queue_type32_t queue_type, std::uint32_t queue_features,
           bool soft);

  std::vector<Packet> ring;
  Reservations reservations;
  /// The consumer writes it after it is done with a slot; a producer reads it before filling one.
  alignas(64) std::atomic<std::uint64_t> read_index = 0;

  // The rest is unused in a soft queue.
  SignalCell doorbell{0};
  std::atomic<bool> profiled = false;  ///< Any thread writes it. A doorbell orders it.
  QueueCallback callback = nullptr;
  void* callback_data = nullptr;
  CallbackThread thread;  ///< The packet processor's.
};

}  // namespace ringlane::hsa

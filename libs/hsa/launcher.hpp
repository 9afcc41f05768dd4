#pragma once

#include <deque>
#include <ringlane/queue.hpp>
#include <vector>

#include "hsa/address_space.hpp"
#include "hsa/executable.hpp"
#include "hsa/signal.hpp"

namespace ringlane::hsa {

/// Turns one AQL queue's kernel dispatch packets into tasks, and completes them. For one thread.
///
/// Packets with the barrier bit form a chain on an ordered Queue, so that the device goes from one
/// to the next without the host. The others are loose on an unordered Queue.
class Launcher {
 public:
  Launcher(Agent& agent, const AddressSpace& memory);

  [[nodiscard]] bool idle() const { return chain_.empty() && loose_.empty(); }
  /// Whether every kernel has launched in HSA's sense, so that a packet may that awaits no more.
  [[nodiscard]] bool all_launched() const { return chain_.size() <= 1; }
  /// Whether launch() may be called.
  [[nodiscard]] bool admits(bool barrier, bool profiled) const;

  /// Throws if the packet is malformed.
  void launch(const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol, bool barrier,
              bool profiled, SignalPtr completion);

  /// Completes the kernels that have ended. Never blocks.
  void retire();
  /// Of the first kernel that failed, or success.
  [[nodiscard]] hsa_status_t failure() const { return failure_; }

  /// Has this object announced whenever one of the kernels now in flight ends.
  void announce_ends();
  /// Cancels the kernels that have not started, and gives the others a while to end.
  void abandon();

 private:
  struct Flight {
    Task task;
    SignalPtr completion;
    std::uint64_t launched_ticks;  ///< If it is profiled.
    bool announces = false;
  };

  void make_queues(bool profiled);
  Task submit(const Queue& queue, const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol);
  bool land(const Flight& flight, bool chained);

  Agent& agent_;
  const AddressSpace& memory_;
  bool profiled_ = false;
  Queue ordered_;
  Queue unordered_;
  std::deque<Flight> chain_;
  std::deque<Flight> loose_;
  std::uint64_t chain_end_ticks_ = 0;
  hsa_status_t failure_ = HSA_STATUS_SUCCESS;

  // Kept between packets for their capacity.
  std::vector<std::byte> kernarg_;
  std::vector<Argument> arguments_;
};

}  // namespace ringlane::hsa

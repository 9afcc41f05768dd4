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
/// Packets with the barrier bit go to an ordered Queue, so that the device goes from one to the
/// next without the host. The others go to an unordered Queue.
class Launcher {
 public:
  Launcher(Agent& agent, const AddressSpace& memory);

  [[nodiscard]] bool idle() const { return ordered_kernels_.empty() && unordered_kernels_.empty(); }
  /// Whether no kernel still waits for its barrier bit. A packet without that bit may then launch.
  [[nodiscard]] bool all_launched() const { return ordered_kernels_.size() <= 1; }
  /// Whether launch() may be called.
  [[nodiscard]] bool can_launch(bool barrier, bool profiled) const;

  /// Throws if the packet is malformed.
  void launch(const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol, bool barrier,
              bool profiled, SignalPtr completion);

  /// Completes the kernels that have ended. Never blocks.
  void retire();
  /// Of the first kernel that failed, or success.
  [[nodiscard]] hsa_status_t failure() const { return failure_; }

  /// From now on, the end of each kernel that is in flight notifies this object's address.
  void notify_on_completion();
  /// Cancels the kernels that have not started, and gives the others a while to end.
  void cancel_all();

 private:
  struct InFlight {
    Task task;
    SignalPtr completion;
    std::uint64_t launched_ticks;  ///< If it is profiled.
    bool notifies = false;
  };

  void make_queues(bool profiled);
  Task submit(const Queue& queue, const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol);
  bool try_complete(const InFlight& kernel, bool ordered);

  Agent& agent_;
  const AddressSpace& memory_;
  bool profiled_ = false;
  Queue ordered_;
  Queue unordered_;
  std::deque<InFlight> ordered_kernels_;
  std::deque<InFlight> unordered_kernels_;
  std::uint64_t ordered_end_ticks_ = 0;
  hsa_status_t failure_ = HSA_STATUS_SUCCESS;
};

}  // namespace ringlane::hsa

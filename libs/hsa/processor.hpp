#pragma once

#include <memory>

#include "hsa/launcher.hpp"
#include "hsa/queue.hpp"
#include "hsa/runtime.hpp"

namespace ringlane::hsa {

/// A queue's packet processor: the host thread that reads its packets in order and launches them.
class Processor {
 public:
  Processor(std::shared_ptr<Runtime> runtime, Agent& agent, std::shared_ptr<AqlQueue> queue);

  /// Until the queue's thread is stopped, or its callback has been told of an error.
  void run();

 private:
  /// Thrown by a wait once the thread is to stop.
  struct Stopped {};

  template <class Ready>
  bool await(Ready ready, std::span<const SignalPtr> signals = {}, Deadline deadline = kNoDeadline);

  [[nodiscard]] Packet& slot() const { return queue_->ring[index_ & (queue_->ring.size() - 1)]; }
  Packet fetch();
  void release_slot();

  void process(const Packet& packet);
  void dispatch_kernel(const Packet& packet, SignalPtr completion);
  void await_dependencies(const Packet& packet);
  void fail(hsa_status_t status);

  [[nodiscard]] SignalPtr signal_of(hsa_signal_t handle) const;
  [[noreturn]] void refuse(const std::string& why,
                           hsa_status_t status = HSA_STATUS_ERROR_INVALID_PACKET_FORMAT) const;

  std::shared_ptr<Runtime> runtime_;
  Agent& agent_;
  std::shared_ptr<AqlQueue> queue_;
  Launcher launcher_;
  std::uint64_t index_ = 0;
  Reservations::Progress progress_;
  bool failed_ = false;
};

}  // namespace ringlane::hsa

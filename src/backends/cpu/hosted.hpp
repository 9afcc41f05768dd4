#pragma once

#include "backends/cpu/executor.hpp"
#include "executor/protocol/operands.hpp"

namespace ringlane::cpu {

/// A back end whose executor is made of host threads, and whose clock is the host's.
class HostedBackend : public detail::Backend {
 public:
  HostedBackend(DeviceInfo info, std::uint32_t workers, bool dedicated)
      : info_(std::move(info)), executor_(workers, dedicated) {}

  [[nodiscard]] const DeviceInfo& info() const final { return info_; }

  [[nodiscard]] detail::ExecutorShape shape() const final {
    return {.workers = executor_.workers(), .blocks = 1, .shared_bytes = kMaxSharedBytes};
  }
  void attach(protocol::State* state, detail::Supervisor& supervisor) final {
    executor_.attach(state, supervisor);
  }
  void resume() final { executor_.resume(); }
  void park() final { executor_.park(); }
  [[nodiscard]] bool stopped() const final { return executor_.stopped(); }
  void detach() final { executor_.detach(); }
  void nudge() final { executor_.nudge(); }

  void update_signal(const void* port, Update::Operation operation, std::uint64_t value) final {
    abi::apply(*static_cast<const abi::SignalPort*>(port),
               operation == Update::Operation::add ? abi::Request::add : abi::Request::set, value);
  }

  detail::ClockSample sample_clock() final {
    const std::int64_t now = detail::now_ns();
    return {static_cast<std::uint64_t>(now), now, now};
  }

 protected:
  [[nodiscard]] Executor& executor() { return executor_; }

  /// From the host's own allocator.
  [[nodiscard]] void* allocate_on_host(std::size_t size_bytes) const;
  static void release_on_host(void* address) noexcept;

 private:
  DeviceInfo info_;
  Executor executor_;
};

[[nodiscard]] std::size_t host_memory_bytes();

}  // namespace ringlane::cpu

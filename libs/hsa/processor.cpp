#include "hsa/processor.hpp"

#include <fmt/core.h>
#include <ringlane/hsa/agent_dispatch.h>

#include <algorithm>
#include <bit>

#include "hsa/ticks.hpp"

namespace ringlane::hsa {
namespace {

/// After a doorbell for a later packet, how long a packet waits for its own doorbell before its
/// header is trusted. A thread is never descheduled for this long in the middle of a copy.
constexpr std::chrono::seconds kDoorbellTimeout{1};

unsigned field(std::uint16_t header, unsigned offset, unsigned width) {
  return (header >> offset) & ((1U << width) - 1);
}

unsigned type_of(std::uint16_t header) {
  return field(header, HSA_PACKET_HEADER_TYPE, HSA_PACKET_HEADER_WIDTH_TYPE);
}

bool has_barrier_bit(const Packet& packet) {
  return field(packet.header, HSA_PACKET_HEADER_BARRIER, HSA_PACKET_HEADER_WIDTH_BARRIER) != 0;
}

bool has_valid_scopes(const Packet& packet) {
  constexpr unsigned kWidth = HSA_PACKET_HEADER_WIDTH_SCACQUIRE_FENCE_SCOPE;
  return std::max(field(packet.header, HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, kWidth),
                  field(packet.header, HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE, kWidth)) <=
         HSA_FENCE_SCOPE_SYSTEM;
}

void call_function(const hsa_agent_dispatch_packet_t& packet) {
  const auto function = reinterpret_cast<ringlane_hsa_function_t>(packet.arg[0]);
  const std::uint64_t result = function(packet.arg[1], packet.arg[2], packet.arg[3]);
  if (packet.return_address != nullptr) {
    put<std::uint64_t>(packet.return_address, result);
  }
}

}  // namespace

Processor::Processor(std::shared_ptr<Runtime> runtime, Agent& agent,
                     std::shared_ptr<AqlQueue> queue)
    : runtime_(std::move(runtime)),
      agent_(agent),
      queue_(std::move(queue)),
      launcher_(agent, runtime_->memory) {}

/// Completes kernels until `ready` holds, which the doorbell, `signals` or a kernel's end may bring
/// about. Returns false at the deadline. Throws if a kernel has failed, or the thread is to stop.
template <class Ready>
bool Processor::await(Ready ready, std::span<const SignalPtr> signals, Deadline deadline) {
  const auto poll = [&] {
    launcher_.retire();
    if (!failed_ && launcher_.failure() != HSA_STATUS_SUCCESS) {
      throw StatusError(launcher_.failure());
    }
    if (queue_->thread.stopping()) {
      throw Stopped{};
    }
    return ready();
  };
  if (spin_until(poll, kUsualSpin)) {
    return true;
  }
  std::vector<WaitKey> keys{&queue_->doorbell, &queue_->thread, &launcher_};
  for (const SignalPtr& signal : signals) {
    keys.push_back(signal.get());
  }
  launcher_.notify_on_completion();
  return Sleeper(keys).sleep_until(poll, deadline);
}

void Processor::run() {
  try {
    try {
      while (true) {
        process(fetch());
      }
    } catch (const std::exception& error) {
      fail(report(error));
    }
  } catch (const Stopped&) {
    launcher_.cancel_all();
  }
}

/// Waits for the next packet, and returns a copy.
Packet Processor::fetch() {
  Reservations& reservations = queue_->reservations;
  // Acquire: pairs with the store of a producer that writes the header last.
  const auto is_written = [&] {
    return type_of(std::atomic_ref(slot().header).load(std::memory_order_acquire)) !=
           HSA_PACKET_TYPE_INVALID;
  };
  Deadline overdue = kNoDeadline;
  while (index_ >= progress_.rung || !is_written()) {
    if (index_ < progress_.passed && overdue == kNoDeadline) {
      overdue = Clock::now() + kDoorbellTimeout;
    }
    await([&] { return reservations.rings() != progress_.rings; }, {}, overdue);
    if (overdue != kNoDeadline && Clock::now() >= overdue) {
      overdue = kNoDeadline;
      if (is_written()) {
        reservations.assume_rung(index_);
      }
    }
    progress_ = reservations.progress();
  }
  return slot();
}

void Processor::release_slot() {
  // Relaxed: the read index releases it.
  std::atomic_ref(slot().header).store(HSA_PACKET_TYPE_INVALID, std::memory_order_relaxed);
  queue_->read_index.store(++index_);
}

// The slot is released before the packet completes, so that whoever sees the one sees the other.
void Processor::process(const Packet& packet) {
  const unsigned type = type_of(packet.header);
  const bool is_barrier = type == HSA_PACKET_TYPE_BARRIER_AND || type == HSA_PACKET_TYPE_BARRIER_OR;
  if (!is_barrier && type != (agent_.is_host() ? HSA_PACKET_TYPE_AGENT_DISPATCH
                                               : HSA_PACKET_TYPE_KERNEL_DISPATCH)) {
    refuse(fmt::format("this agent runs no packets of type {}", type));
  }
  if (!has_valid_scopes(packet)) {
    refuse("a fence scope is none of NONE, AGENT and SYSTEM");
  }
  SignalPtr completion = signal_of(packet.completion_signal);
  if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
    dispatch_kernel(packet, std::move(completion));
    release_slot();
    return;
  }

  await([&] { return has_barrier_bit(packet) ? launcher_.idle() : launcher_.all_launched(); });
  const bool profiled = queue_->profiled.load();
  const std::uint64_t start_ticks = profiled ? now_ticks() : 0;
  if (is_barrier) {
    await_dependencies(packet);
  } else {
    const auto call = std::bit_cast<hsa_agent_dispatch_packet_t>(packet);
    if (call.type != RINGLANE_HSA_AGENT_DISPATCH_CALL || call.arg[0] == 0) {
      refuse(
          fmt::format("agent dispatch {:#x} names no function; use a soft queue, or "
                      "RINGLANE_HSA_AGENT_DISPATCH_CALL",
                      call.type));
    }
    call_function(call);
  }
  release_slot();
  if (profiled) {
    complete(completion, start_ticks, now_ticks());
  } else {
    complete(completion);
  }
}

void Processor::dispatch_kernel(const Packet& packet, SignalPtr completion) {
  const auto dispatch = std::bit_cast<hsa_kernel_dispatch_packet_t>(packet);
  const std::shared_ptr<Symbol> symbol = runtime_->symbols.find(dispatch.kernel_object);
  if (!symbol || &symbol->agent != &agent_) {
    refuse(fmt::format("{:#x} is no kernel object of this agent's", dispatch.kernel_object),
           HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
  }
  const bool barrier = has_barrier_bit(packet);
  const bool profiled = queue_->profiled.load();
  await([&] { return launcher_.can_launch(barrier, profiled); });
  launcher_.launch(dispatch, *symbol, barrier, profiled, std::move(completion));
}

void Processor::await_dependencies(const Packet& packet) {
  std::vector<SignalPtr> unmet;
  // Both kinds of barrier packet have this layout.
  const auto barrier = std::bit_cast<hsa_barrier_and_packet_t>(packet);
  for (const hsa_signal_t handle : barrier.dep_signal) {
    if (handle.handle != 0) {
      unmet.push_back(signal_of(handle));
    }
  }
  const bool any = type_of(packet.header) == HSA_PACKET_TYPE_BARRIER_OR;
  const std::vector<SignalPtr> all = unmet;
  await(
      [&] {
        std::erase_if(unmet, [](const SignalPtr& signal) { return signal->value.load() == 0; });
        return any ? unmet.size() < all.size() : unmet.empty();
      },
      all);
}

/// After an error, no further packet runs.
void Processor::fail(hsa_status_t status) {
  failed_ = true;
  if (!launcher_.idle()) {
    await([&] { return launcher_.idle(); });
  }
  if (queue_->callback != nullptr) {
    queue_->callback(status, queue_.get(), queue_->callback_data);
    return;
  }
  // Nobody else would wake those who wait for a packet, or for room.
  while (!queue_->thread.stopping()) {
    const SignalPtr completion = runtime_->signals.find(fetch().completion_signal.handle);
    release_slot();
    complete_with_error(completion);
  }
}

/// Null for the handle 0.
SignalPtr Processor::signal_of(hsa_signal_t handle) const {
  SignalPtr signal = handle.handle == 0 ? nullptr : runtime_->signals.find(handle.handle);
  if (!signal && handle.handle != 0) {
    refuse(fmt::format("{:#x} is no signal", handle.handle), HSA_STATUS_ERROR_INVALID_SIGNAL);
  }
  return signal;
}

void Processor::refuse(const std::string& why, hsa_status_t status) const {
  throw StatusError(status, fmt::format("queue {} of {}, packet {}: {}", queue_->id,
                                        agent_.info().id, index_, why));
}

}  // namespace ringlane::hsa

#include "hsa/launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ringlane/error.hpp>

#include "compat/dispatch.hpp"
#include "hsa/ticks.hpp"

namespace ringlane::hsa {
namespace {

/// Enough to keep a device busy, and few enough to poll.
constexpr std::size_t kMaxInFlight = 256;

/// A running kernel cannot be stopped, and destroying its queue must not hang.
constexpr std::chrono::seconds kCancelTimeout{2};

[[noreturn]] void refuse_dispatch(const Symbol& symbol, const std::string& why,
                                  hsa_status_t status = HSA_STATUS_ERROR_INVALID_PACKET_FORMAT) {
  throw StatusError(status, fmt::format("kernel '{}': {}", symbol.kernel->info().name, why));
}

// The fences stay at system scope, even where the packet allows a narrower one. A later barrier
// packet may release this kernel's writes, and that packet runs on the host.
compat::Grid grid_of(const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol) {
  const unsigned dimensions =
      packet.setup & ((1U << HSA_KERNEL_DISPATCH_PACKET_SETUP_WIDTH_DIMENSIONS) - 1);
  if (dimensions == 0) {
    refuse_dispatch(symbol, "the packet's setup gives no dimensions; give 1, 2 or 3",
                    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
  }
  const compat::Extents items{packet.grid_size_x, packet.grid_size_y, packet.grid_size_z};
  const compat::Extents group{packet.workgroup_size_x, packet.workgroup_size_y,
                              packet.workgroup_size_z};
  if (std::ranges::count(std::span(items).first(dimensions), 0U) != 0) {
    return {.items = {}};
  }
  compat::Grid grid;
  std::uint64_t group_items = 1;
  for (unsigned axis = 0; axis < 3; ++axis) {
    if (axis < dimensions ? group[axis] == 0 : items[axis] > 1) {
      refuse_dispatch(symbol, fmt::format("a {}-dimensional grid cannot have {} work-items in "
                                          "groups of {} along {}",
                                          dimensions, items[axis], group[axis], "xyz"[axis]));
    }
    if (axis < dimensions) {
      grid.items[axis] = items[axis];
      grid.group[axis] = group[axis];
      group_items *= group[axis];
    }
  }

  const DeviceInfo& device = symbol.agent.info();
  if (group_items > device.max_block) {
    refuse_dispatch(symbol,
                    fmt::format("a work-group of {} work-items is too large; {} takes {}",
                                group_items, device.id, device.max_block),
                    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
  }
  const std::uint32_t group_bytes = packet.group_segment_size;
  if (group_bytes > device.max_shared_bytes) {
    refuse_dispatch(symbol,
                    fmt::format("{} bytes of group memory are too many; {} has {}", group_bytes,
                                device.id, device.max_shared_bytes),
                    HSA_STATUS_ERROR_INVALID_ALLOCATION);
  }
  const std::uint32_t static_bytes = symbol.kernel->info().shared_bytes.value_or(0);
  if (device.capabilities.cuda_source && group_bytes > static_bytes) {
    grid.dynamic_shared_bytes = group_bytes - static_bytes;
  }
  return grid;
}

}  // namespace

Launcher::Launcher(Agent& agent, const AddressSpace& memory) : agent_(agent), memory_(memory) {
  if (!agent.is_host()) {
    make_queues(false);
  }
}

void Launcher::make_queues(bool profiled) {
  ordered_ =
      agent_.device().make_queue({.name = "AQL", .timestamps = profiled, .non_blocking = true});
  unordered_ = agent_.device().make_queue(
      {.name = "AQL", .ordered = false, .timestamps = profiled, .non_blocking = true});
  profiled_ = profiled;
}

bool Launcher::can_launch(bool barrier, bool profiled) const {
  if (profiled != profiled_) {
    return idle();  // The Queues have to be made anew.
  }
  return barrier ? unordered_kernels_.empty() && ordered_kernels_.size() < kMaxInFlight
                 : all_launched() && unordered_kernels_.size() < kMaxInFlight;
}

void Launcher::launch(const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol,
                      bool barrier, bool profiled, SignalPtr completion) {
  if (profiled != profiled_) {
    make_queues(profiled);
  }
  const std::uint64_t launched_ticks = profiled ? now_ticks() : 0;
  Task task = submit(barrier ? ordered_ : unordered_, packet, symbol);
  (barrier ? ordered_kernels_ : unordered_kernels_)
      .push_back({std::move(task), std::move(completion), launched_ticks});
}

Task Launcher::submit(const Queue& queue, const hsa_kernel_dispatch_packet_t& packet,
                      const Symbol& symbol) {
  const compat::Grid grid = grid_of(packet, symbol);
  if (packet.kernarg_address == nullptr && symbol.kernel->argument_bytes() != 0) {
    refuse_dispatch(symbol, "it takes arguments, but the packet's kernarg_address is null");
  }
  try {
    compat::Dispatch dispatch(symbol.kernel, grid);
    memory_.copy(dispatch.arguments().data(), packet.kernarg_address, dispatch.arguments().size());
    if (!agent_.info().capabilities.shared_addresses) {
      std::vector<Buffer> buffers;
      for (const void* address : dispatch.pointers()) {
        buffers.push_back(address != nullptr ? memory_.buffer_at(address, agent_) : Buffer{});
      }
      dispatch.bind(std::move(buffers));
    }
    return dispatch.submit(queue);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::unsupported) {
      throw;
    }
    throw StatusError(HSA_STATUS_ERROR_INVALID_PACKET_FORMAT, error.what());
  }
}

void Launcher::retire() {
  while (!ordered_kernels_.empty() && try_complete(ordered_kernels_.front(), true)) {
    ordered_kernels_.pop_front();
  }
  std::erase_if(unordered_kernels_,
                [this](const InFlight& kernel) { return try_complete(kernel, false); });
}

/// Completes the kernel's packet if it has ended, and returns whether.
bool Launcher::try_complete(const InFlight& kernel, bool ordered) {
  if (!kernel.task.done()) {
    return false;
  }
  try {
    kernel.task.wait();
  } catch (const std::exception& error) {
    if (failure_ == HSA_STATUS_SUCCESS) {
      failure_ = report(error);
    }
    complete_with_error(kernel.completion);
    return true;
  }
  if (!profiled_ || !kernel.completion) {
    complete(kernel.completion);
    return true;
  }

  // A device's times are mapped to the host's with an error. What the host saw bounds them, and so
  // keeps them in order with barrier packets' and with the program's own timestamps.
  std::uint64_t start = std::max(kernel.launched_ticks, ordered ? ordered_end_ticks_ : 0);
  std::uint64_t end = now_ticks();
  try {
    const TaskTimes times = kernel.task.times();
    start = std::clamp<std::uint64_t>(times.started_ns / kNsPerTick, start, end);
    end = std::clamp<std::uint64_t>(times.ended_ns / kNsPerTick, start, end);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if they are gone, the bounds stand.
  }
  if (ordered) {
    ordered_end_ticks_ = end;
  }
  complete(kernel.completion, start, end);
  return true;
}

void Launcher::notify_on_completion() {
  const auto subscribe = [key = WaitKey{this}](InFlight& kernel) {
    if (!std::exchange(kernel.notifies, true)) {
      kernel.task.on_completion([key](const std::exception_ptr&) { notify(key); });
    }
  };
  std::ranges::for_each(ordered_kernels_, subscribe);
  std::ranges::for_each(unordered_kernels_, subscribe);
}

void Launcher::cancel_all() {
  for (const auto* kernels : {&ordered_kernels_, &unordered_kernels_}) {
    for (const InFlight& kernel : *kernels) {
      kernel.task.cancel();
    }
  }
  notify_on_completion();
  const auto ended = [](const InFlight& kernel) { return kernel.task.done(); };
  const std::array<WaitKey, 1> keys{this};
  Sleeper(keys).sleep_until(
      [&] {
        return std::ranges::all_of(ordered_kernels_, ended) &&
               std::ranges::all_of(unordered_kernels_, ended);
      },
      Clock::now() + kCancelTimeout);
}

}  // namespace ringlane::hsa

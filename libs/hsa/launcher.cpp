#include "hsa/launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ringlane/error.hpp>

#include "hsa/ticks.hpp"

namespace ringlane::hsa {
namespace {

/// Enough to keep a device busy, and few enough to poll.
constexpr std::size_t kMaxInFlight = 256;

/// As long as closing a Device waits.
constexpr std::chrono::seconds kAbandonPatience{2};

[[noreturn]] void refuse_dispatch(const Symbol& symbol, const std::string& why,
                                  hsa_status_t status = HSA_STATUS_ERROR_INVALID_PACKET_FORMAT) {
  throw Refusal(status, fmt::format("kernel '{}': {}", symbol.kernel.info().name, why));
}

// The fences stay at system scope. A narrower one would not do even where the packet allows it: a
// later barrier packet may release this kernel's writes, and that runs on the host.
Launch launch_of(const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol) {
  const unsigned dimensions =
      packet.setup & ((1U << HSA_KERNEL_DISPATCH_PACKET_SETUP_WIDTH_DIMENSIONS) - 1);
  if (dimensions == 0) {
    refuse_dispatch(symbol, "the packet's setup gives no dimensions; give 1, 2 or 3");
  }
  const std::array<std::int64_t, 3> items{packet.grid_size_x, packet.grid_size_y,
                                          packet.grid_size_z};
  const std::array<std::int64_t, 3> group{packet.workgroup_size_x, packet.workgroup_size_y,
                                          packet.workgroup_size_z};
  std::array<std::int64_t, 3> block{1, 1, 1};
  std::array<std::int64_t, 3> grid{1, 1, 1};
  for (unsigned axis = 0; axis < 3; ++axis) {
    if (axis < dimensions ? items[axis] == 0 || group[axis] == 0 : items[axis] > 1) {
      refuse_dispatch(symbol, fmt::format("a {}-dimensional grid cannot have {} work-items in "
                                          "groups of {} along {}",
                                          dimensions, items[axis], group[axis], "xyz"[axis]));
    }
    if (axis < dimensions) {
      block[axis] = std::min(group[axis], items[axis]);
      grid[axis] = (items[axis] + block[axis] - 1) / block[axis];
    }
  }

  const DeviceInfo& device = symbol.agent.info();
  const std::uint32_t group_bytes = packet.group_segment_size;
  if (group_bytes > device.max_shared_bytes) {
    refuse_dispatch(symbol,
                    fmt::format("{} bytes of group memory are too many; {} has {}", group_bytes,
                                device.id, device.max_shared_bytes),
                    HSA_STATUS_ERROR_INVALID_ALLOCATION);
  }
  const std::uint32_t static_bytes = symbol.kernel.info().shared_bytes.value_or(0);
  const bool has_dynamic = device.capabilities.cuda_source && group_bytes > static_bytes;
  return {.grid = {grid[0], grid[1], grid[2]},
          .block = {block[0], block[1], block[2]},
          .shared_bytes = has_dynamic ? group_bytes - static_bytes : 0};
}

/// A little-endian number of up to 8 bytes.
std::uint64_t number_in(std::span<const std::byte> bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, bytes.data(), std::min(bytes.size(), sizeof number));
  return number;
}

}  // namespace

Launcher::Launcher(Agent& agent, const AddressSpace& memory) : agent_(agent), memory_(memory) {
  if (!agent.is_host()) {
    make_queues(false);
  }
}

void Launcher::make_queues(bool profiled) {
  ordered_ = agent_.device().make_queue({.name = "AQL", .timestamps = profiled});
  unordered_ =
      agent_.device().make_queue({.name = "AQL", .ordered = false, .timestamps = profiled});
  profiled_ = profiled;
}

bool Launcher::admits(bool barrier, bool profiled) const {
  if (profiled != profiled_) {
    return idle();  // The Queues have to be made anew.
  }
  return barrier ? loose_.empty() && chain_.size() < kMaxInFlight
                 : all_launched() && loose_.size() < kMaxInFlight;
}

void Launcher::launch(const hsa_kernel_dispatch_packet_t& packet, const Symbol& symbol,
                      bool barrier, bool profiled, SignalPtr completion) {
  if (profiled != profiled_) {
    make_queues(profiled);
  }
  const std::uint64_t launched_ticks = profiled ? now_ticks() : 0;
  Task task = submit(barrier ? ordered_ : unordered_, packet, symbol);
  (barrier ? chain_ : loose_).push_back({std::move(task), std::move(completion), launched_ticks});
}

Task Launcher::submit(const Queue& queue, const hsa_kernel_dispatch_packet_t& packet,
                      const Symbol& symbol) {
  const Launch launch = launch_of(packet, symbol);
  if (packet.kernarg_address == nullptr && symbol.argument_bytes != 0) {
    refuse_dispatch(symbol, "it takes arguments, but the packet's kernarg_address is null");
  }
  kernarg_.resize(symbol.argument_bytes);
  memory_.copy(kernarg_.data(), packet.kernarg_address, kernarg_.size());

  const std::vector<Parameter>& parameters = symbol.kernel.info().parameters;
  const bool needs_buffers = !agent_.info().capabilities.shared_addresses;
  std::vector<Buffer> buffers;
  buffers.reserve(needs_buffers ? parameters.size() : 0);  // Arguments point into it.
  arguments_.clear();
  for (const Parameter& parameter : parameters) {
    const auto bytes = std::span(kernarg_).subspan(parameter.offset_bytes, parameter.size_bytes);
    if (parameter.kind == Parameter::Kind::local) {
      arguments_.push_back(local(number_in(bytes)));
    } else if (parameter.kind == Parameter::Kind::pointer && needs_buffers) {
      const auto* address = reinterpret_cast<const void*>(number_in(bytes));
      buffers.push_back(address != nullptr ? memory_.buffer_at(address, agent_) : Buffer{});
      arguments_.emplace_back(buffers.back());
    } else {
      arguments_.push_back(Argument::from_bytes(bytes));
    }
  }

  try {
    return queue.submit(symbol.kernel, launch, arguments_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) {
      throw;
    }
    throw Refusal(HSA_STATUS_ERROR_INVALID_PACKET_FORMAT, error.what());
  }
}

void Launcher::retire() {
  while (!chain_.empty() && land(chain_.front(), true)) {
    chain_.pop_front();
  }
  std::erase_if(loose_, [this](const Flight& flight) { return land(flight, false); });
}

/// Completes the kernel's packet if it has ended, and returns whether.
bool Launcher::land(const Flight& flight, bool chained) {
  if (!flight.task.done()) {
    return false;
  }
  try {
    flight.task.wait();
  } catch (const std::exception& error) {
    if (failure_ == HSA_STATUS_SUCCESS) {
      failure_ = report(error);
    }
    complete_with_error(flight.completion);
    return true;
  }
  if (!profiled_ || !flight.completion) {
    complete(flight.completion);
    return true;
  }

  // A device's times are mapped to the host's with an error. What the host saw bounds them, and so
  // keeps them in order with barrier packets' and with the program's own timestamps.
  std::uint64_t start = std::max(flight.launched_ticks, chained ? chain_end_ticks_ : 0);
  std::uint64_t end = now_ticks();
  try {
    const TaskTimes times = flight.task.times();
    start = std::clamp<std::uint64_t>(times.started_ns / kNsPerTick, start, end);
    end = std::clamp<std::uint64_t>(times.ended_ns / kNsPerTick, start, end);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if they are gone, the bounds stand.
  }
  if (chained) {
    chain_end_ticks_ = end;
  }
  complete(flight.completion, start, end);
  return true;
}

void Launcher::announce_ends() {
  const auto ask = [topic = Topic{this}](Flight& flight) {
    if (!std::exchange(flight.announces, true)) {
      flight.task.on_completion([topic](const std::exception_ptr&) { announce(topic); });
    }
  };
  std::ranges::for_each(chain_, ask);
  std::ranges::for_each(loose_, ask);
}

void Launcher::abandon() {
  for (const auto* flights : {&chain_, &loose_}) {
    for (const Flight& flight : *flights) {
      flight.task.cancel();
    }
  }
  announce_ends();
  const auto ended = [](const Flight& flight) { return flight.task.done(); };
  const std::array<Topic, 1> topics{this};
  Sleeper(topics).sleep_until(
      [&] { return std::ranges::all_of(chain_, ended) && std::ranges::all_of(loose_, ended); },
      Clock::now() + kAbandonPatience);
}

}  // namespace ringlane::hsa

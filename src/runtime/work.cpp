#include "runtime/work.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/access.hpp"
#include "runtime/binding.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {

KernelWork::KernelWork(const KernelState& state, const Launch& wanted)
    : kernel(state.share()), launch(wanted), route(choose_route(state, wanted)) {}

void KernelWork::describe(Packet& packet, const void* large) const {
  describe_launch(packet, *kernel, launch, route);
  if (is_large()) {
    std::memcpy(packet.payload, static_cast<const void*>(&large), sizeof large);
  } else {
    std::ranges::copy(argument_bytes(), reinterpret_cast<std::byte*>(packet.payload));
  }
}

bool Work::is_resident() const {
  if (const auto* kernel = as<KernelWork>()) {
    return kernel->route.resident();
  }
  return as<BarrierWork>() != nullptr || as<GraphWork>() != nullptr;
}

bool Work::is_streamed() const {
  if (const auto* kernel = as<KernelWork>()) {
    return !kernel->route.resident();
  }
  return as<CopyWork>() != nullptr || as<FillWork>() != nullptr || as<NativeWork>() != nullptr;
}

const Children& Work::children() const {
  static const Children none;
  if (const auto* kernel = as<KernelWork>()) {
    return kernel->arguments.children;
  }
  const auto* barrier = as<BarrierWork>();
  return barrier != nullptr ? barrier->children : none;
}

const Name& Work::name() const {
  // Never destroyed: a device may still be at work while the process exits.
  static const auto* const names = [] {
    auto* list = new std::vector<Name>;
    for (const char* name : {"barrier", "kernel", "copy", "fill", "host", "native", "join", "gate",
                             "stream hold", "graph", "wait", "update"}) {
      list->push_back(std::make_shared<std::string>(name));
    }
    return list;
  }();
  const auto* kernel = as<KernelWork>();
  return kernel != nullptr ? *kernel->kernel->name : names->at(index());
}

Work Work::clone() const {
  return std::visit(
      []<class T>(const T& work) -> Work {
        if constexpr (std::is_copy_constructible_v<T>) {
          return work;
        } else {
          return {};
        }
      },
      static_cast<const variant&>(*this));
}

void set_kernel_work(Work& work, DeviceState& device, const Kernel& kernel, const Launch& launch,
                     Arguments arguments, std::vector<Touch>& touches) {
  const KernelState& state = Access::state(kernel, "Kernel").on(device);
  KernelWork& made = work.emplace<KernelWork>(state, launch);
  bind_and_keep(state, arguments, made.arguments, touches);
}

Work copy_work(DeviceState& device, const Buffer& destination, const Buffer& source) {
  Region to = Access::region(destination);
  Region from = Access::region(source);
  check_copy(to, from);
  if (from.size == 0) {
    return BarrierWork{};
  }
  if (&to.buffer->device() == &device && &from.buffer->device() == &device) {
    return CopyWork{std::move(to), std::move(from)};
  }
  return HostWork{[to = std::move(to), from = std::move(from)] { copy_now(to, from); }};
}

Work fill_work(DeviceState& device, const Buffer& destination, std::span<const std::byte> pattern) {
  FillWork fill{Access::region(destination), {pattern.begin(), pattern.end()}};
  check_fill(fill.to, pattern.size());
  if (fill.to.size == 0) {
    return BarrierWork{};
  }
  if (&fill.to.buffer->device() == &device) {
    return fill;
  }
  return HostWork{[fill = std::move(fill)] {
    fill.to.buffer->device().backend->fill(fill.to.address(), fill.to.size, fill.pattern);
  }};
}

void require(const DeviceState& device, bool Capabilities::* capability, std::string_view name,
             std::string_view deed) {
  if (!(device.info.capabilities.*capability)) {
    throw Error(ErrorCode::unsupported, fmt::format("{} lacks the capability {}, so it cannot {}",
                                                    device.info.id, name, deed));
  }
}

void require_native_streams(const DeviceState& device) {
  require(device, &Capabilities::native_streams, "native_streams",
          "use CUDA streams; use a CUDA device");
}

Work native_work(DeviceState& device, std::function<void(NativeStream)> enqueue) {
  require_native_streams(device);
  if (!enqueue) {
    refuse_empty("function");
  }
  return NativeWork{std::move(enqueue)};
}

Submission submission_of(const TaskOptions& options) {
  if (options.updates.size() > kMaxUpdates) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("a task can update {} signals, not {}; put the rest on a barrier after it",
                    kMaxUpdates, options.updates.size()));
  }
  Submission submission{.work = {},
                        .label = options.label,
                        .after = options.after,
                        .wait_timeout = options.wait_timeout};
  std::ranges::transform(options.waits, std::back_inserter(submission.waits), await_of);
  std::ranges::transform(options.updates, std::back_inserter(submission.updates), alter_of);
  for (const Buffer& buffer : options.reads) {
    submission.touches.push_back({Access::region(buffer), false});
  }
  for (const Buffer& buffer : options.writes) {
    submission.touches.push_back({Access::region(buffer), true});
  }
  return submission;
}

}  // namespace ringlane::detail

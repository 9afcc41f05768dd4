#include "runtime/work.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/executable.hpp"
#include "runtime/access.hpp"
#include "runtime/binding.hpp"
#include "runtime/device_state.hpp"
#include "runtime/launch_check.hpp"
#include "runtime/transfer.hpp"

namespace ringlane::detail {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <class... Cases>
auto match(const Work& work, Cases... cases) {
  return std::visit(Overloaded<Cases...>{cases...}, static_cast<const Work::variant&>(work));
}

Indirection indirection_of(const KernelWork& work) {
  Indirection indirection{};
  if (work.predicate) {
    indirection.predicate = reinterpret_cast<const u64*>(work.predicate->word.address());
    indirection.until = work.predicate->until;
    indirection.value = work.predicate->value;
  }
  if (work.arguments.extras) {
    for (const auto& [region, offset] : work.arguments.extras->indirect) {
      indirection.arguments[indirection.count++] = {region.address(), offset,
                                                    static_cast<u32>(region.size)};
    }
  }
  return indirection;
}

Path enqueue_kernel(const KernelWork& work, Stream& stream, bool ordered) {
  KernelCall call = work.call();
  call.ordered = ordered;
  Indirection indirection;
  if (work.is_indirect()) {
    indirection = indirection_of(work);
    call.indirection = &indirection;
  }
  const Reason reason = stream.launch(call);
  work.kernel->tasks(reason).add(1);
  return path_of(reason);
}

void set_predicate(Work& work, const Predicate& predicate) {
  auto* kernel = work.as<KernelWork>();
  if (kernel == nullptr) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("a {} task cannot have TaskOptions::only_if; only kernels can", *work.name()));
  }
  Region word = Access::region(predicate.word);
  check_word(kernel->kernel->program->device(), word, sizeof(u64),
             "the word of TaskOptions::only_if");
  word.size = sizeof(u64);
  kernel->arguments.resources.push_back(word.buffer);
  kernel->predicate = std::make_shared<KernelWork::Predicate>(KernelWork::Predicate{
      std::move(word), static_cast<abi::Until>(predicate.comparison), predicate.value});
}

}  // namespace

ChildRing::ChildRing(std::shared_ptr<DeviceState> owner, u64 capacity)
    : Resource(std::move(owner)),
      memory_(device().device_pool.allocate((capacity + 1) * sizeof(abi::Slot))) {
  static_assert(sizeof(abi::ChildRing) <= sizeof(abi::Slot));
  const abi::ChildRing header{memory_.as<abi::Slot>() + 1, capacity, 0, 0, 0};
  device().backend->fill(header.slots, capacity * sizeof(abi::Slot), std::array{std::byte{0}});
  device().backend->copy(ring(), &header, sizeof header);
}

KernelCall KernelWork::call() const {
  KernelCall call{*kernel->loaded, launch, {arguments.bytes.data(), arguments.bytes.size()}};
  if (arguments.extras) {
    call.children = arguments.extras->children;
  }
  return call;
}

bool Work::is_command() const { return index() < variant(std::in_place_type<HostWork>).index(); }

const Name& Work::name() const {
  // Never destroyed: a device may still be at work while the process exits.
  static const auto* const names = [] {
    auto* list = new std::vector<Name>;
    for (const char* name : {"barrier", "kernel", "copy", "fill", "native", "after_stream", "graph",
                             "host", "graph", "continuation", "barrier_any", "wait", "update"}) {
      list->push_back(std::make_shared<std::string>(name));
    }
    return list;
  }();
  const auto* kernel = as<KernelWork>();
  return kernel != nullptr ? *kernel->kernel->name : names->at(index());
}

bool Work::is_brief(const Backend& backend) const {
  constexpr std::size_t kBriefBytes = 16 << 10;
  return match(
      *this,
      [&](const KernelWork& work) {
        return !work.has_children() && backend.is_brief(*work.kernel->loaded, work.launch);
      },
      [](const CopyWork& work) { return work.from.size <= kBriefBytes; },
      [](const FillWork& work) { return work.to.size <= kBriefBytes; },
      [](const BarrierWork&) { return true; }, [](const auto&) { return false; });
}

void Work::for_each_resource(const std::function<void(const Resource&)>& visit) const {
  const auto visit_all = [&](const auto& resources) {
    for (const auto& resource : resources) {
      visit(*resource);
    }
  };
  match(
      *this,
      [&](const KernelWork& work) {
        visit(*work.kernel->program);
        visit_all(work.arguments.resources);
      },
      [&](const CopyWork& work) {
        visit(*work.to.buffer);
        visit(*work.from.buffer);
      },
      [&](const FillWork& work) { visit(*work.to.buffer); },
      [&](const HostWork& work) { visit_all(work.resources); },
      [&](const std::derived_from<SegmentWork> auto& work) {
        visit(*work.executable);
        if (work.run.until) {
          visit(*work.run.until->signal);
        }
      },
      [&](const SignalWait& work) { visit(*work.signal); },
      [&](const SignalUpdate& work) { visit(*work.signal); }, [](const auto&) {});
}

void Work::for_each_signal(const std::function<void(SignalState&)>& visit) const {
  if (const auto* kernel = as<KernelWork>(); kernel != nullptr && kernel->arguments.extras) {
    for (const auto& signal : kernel->arguments.extras->signals) {
      visit(*signal);
    }
  } else if (const auto* update = as<SignalUpdate>()) {
    visit(*update->signal);
  } else if (const auto* segment = as<SegmentWork>()) {
    for (const auto& signal : segment->executable->units()[segment->unit].signals) {
      visit(*signal);
    }
  }
}

Path enqueue(const Work& work, Stream& stream, bool ordered) {
  Path path = Path::automatic;
  match(
      work, [&](const KernelWork& kernel) { path = enqueue_kernel(kernel, stream, ordered); },
      [&](const CopyWork& copy) {
        stream.copy(copy.to.address(), copy.from.address(), copy.from.size);
      },
      [&](const FillWork& fill) { stream.fill(fill.to.address(), fill.to.size, fill.pattern); },
      [&](const NativeWork& native) { stream.native(*native.enqueue); },
      [&](const FollowWork& follow) { stream.follow(follow.event); },
      [&](const SegmentWork& segment) {
        path = segment.executable->enqueue(segment.unit, segment.run, stream);
      },
      [&](const SignalUpdate& update) {
        stream.update(update.signal->device_block.as<abi::SignalPort>(), update.request,
                      update.value);
      },
      [&](const auto&) { stream.barrier(); });
  return path;
}

void resolve_on_host(Work& work) {
  KernelWork& kernel = *work.as<KernelWork>();
  if (const auto predicate = std::exchange(kernel.predicate, nullptr)) {
    u64 word = 0;
    read_now(&word, predicate->word);
    if (!abi::holds(word, predicate->until, predicate->value)) {
      work = BarrierWork{};
      return;
    }
  }
  if (BoundArguments& arguments = kernel.arguments; arguments.extras) {
    arguments.extras = std::make_shared<BoundArguments::Extras>(*arguments.extras);
    for (const auto& [region, offset] : std::exchange(arguments.extras->indirect, {})) {
      read_now(&arguments.bytes[offset], region);
    }
  }
}

void set_kernel_work(Work& work, DeviceState& device, const Kernel& kernel, const Launch& launch,
                     Arguments arguments, std::vector<BufferAccess>& accesses) {
  const KernelState& state = Access::state(kernel, "Kernel").on(device);
  check_launch(state, launch);
  KernelWork& made = work.emplace<KernelWork>();
  made.kernel = state.share();
  made.launch = launch;
  bind(state, arguments, made.arguments, accesses);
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
  return host_work([=] { copy_now(to, from); }, {to.buffer, from.buffer});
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
  const auto fill_there = [fill] {
    fill.to.buffer->device().backend->fill(fill.to.address(), fill.to.size, fill.pattern);
  };
  return host_work(fill_there, {fill.to.buffer});
}

Work host_work(std::function<void()> function,
               std::vector<std::shared_ptr<const Resource>> resources) {
  if (!function) {
    refuse_empty("function");
  }
  return HostWork{std::make_shared<std::function<void()>>(std::move(function)),
                  std::move(resources)};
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
  return NativeWork{std::make_shared<std::function<void(NativeStream)>>(std::move(enqueue))};
}

void apply_options(Submission& submission, const TaskOptions& options) {
  if (options.updates.size() > kMaxUpdates) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("a task can update {} signals, not {}; put the rest on a barrier after it",
                    kMaxUpdates, options.updates.size()));
  }
  submission.label = options.label;
  submission.wait_timeout = options.wait_timeout;
  for (const Task& task : options.after) {
    submission.after.push_back({Access::timepoint(task)});
  }
  std::ranges::transform(options.waits, std::back_inserter(submission.waits), wait_of);
  std::ranges::transform(options.updates, std::back_inserter(submission.updates), update_of);
  for (const Buffer& buffer : options.reads) {
    submission.accesses.push_back({Access::region(buffer), false});
  }
  for (const Buffer& buffer : options.writes) {
    submission.accesses.push_back({Access::region(buffer), true});
  }
  if (options.only_if) {
    set_predicate(submission.work, *options.only_if);
  }
}

}  // namespace ringlane::detail

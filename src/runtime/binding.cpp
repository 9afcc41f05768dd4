#include "runtime/binding.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <limits>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"
#include "runtime/transfer.hpp"

namespace ringlane::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "a narrow integer is a wide one's start");

using Given = Argument::Kind;
using Wanted = Parameter::Kind;

/// One argument, on its way into one parameter. Messages are made out of line, so that the checks
/// are inlined: calls would add a twentieth to the smallest tasks.
class Binder {
 public:
  Binder(const KernelState& kernel, Arguments arguments, std::size_t index, u8* bytes)
      : kernel_(kernel),
        parameter_(kernel.info().parameters[index]),
        argument_(arguments[index]),
        index_(index),
        target_(bytes + parameter_.offset_bytes) {}

  /// Numbers, pointers and structs. Returns false for other kinds.
  [[nodiscard, gnu::always_inline]] bool bind_value() const {
    const u64 bits = Access::bits(argument_);
    switch (Access::kind(argument_)) {
      case Given::signed_integer:
        bind_integer(bits, static_cast<std::int64_t>(bits) < 0);
        return true;
      case Given::unsigned_integer:
      case Given::boolean:
        bind_integer(bits, false);
        return true;
      case Given::floating:
        bind_floating(std::bit_cast<double>(bits));
        return true;
      case Given::pointer:
        bind_address(bits);
        return true;
      case Given::structure:
        bind_struct(&Access::object<u8>(argument_), bits);
        return true;
      case Given::bytes:
        bind_bytes(&Access::object<u8>(argument_), bits);
        return true;
      case Given::local:
        bind_local(bits);
        return true;
      default:
        return false;
    }
  }

  /// Returns the buffer's state, or null if it is empty.
  [[nodiscard]] const BufferState* bind_buffer() const {
    const auto& buffer = Access::object<Buffer>(argument_);
    const BufferState* state = Access::pointer(buffer).get();
    if (state != nullptr) {
      require_here(state->device());
    }
    bind_address(state == nullptr ? 0
                                  : std::bit_cast<u64>(state->address + Access::offset(buffer)));
    return state;
  }

  void bind_signal(BoundArguments& bound) const {
    SignalState& signal = Access::state(Access::object<Signal>(argument_), "Signal");
    require_here(signal.device());
    require(signal.device(), &Capabilities::device_side_waits, "device_side_waits",
            "give a kernel a Signal; use TaskOptions::waits and updates");
    bind_reference("SignalRef", signal.device_block.as<abi::SignalPort>());
    bound.resources.push_back(signal.shared_from_this());
    bound.add_extras().signals.push_back(signal.shared_from_this());
  }

  void bind_queue(BoundArguments& bound) const {
    QueueState& queue = Access::state(Access::object<Queue>(argument_), "Queue");
    require_here(*queue.device);
    require_enqueue();
    constexpr std::size_t kMaxQueues = 8;
    std::vector<abi::ChildRing*>& children = bound.add_extras().children;
    if (children.size() == kMaxQueues) {
      refuse(fmt::format("a kernel can be given at most {} queues", kMaxQueues));
    }
    const std::shared_ptr<ChildRing> ring = queue.child_ring();
    bind_reference("QueueRef", ring->ring());
    bound.resources.push_back(ring);
    if (std::ranges::count(children, ring->ring()) == 0) {
      children.push_back(ring->ring());
    }
  }

  void bind_indirect(BoundArguments& bound) const {
    Region region = Access::region(Access::object<Buffer>(argument_));
    const std::size_t size = parameter_.size_bytes;
    if ((size != sizeof(u32) && size != sizeof(u64)) || parameter_.kind == Wanted::local ||
        (parameter_.kind == Wanted::pointer && kernel_.loaded->validator != nullptr)) {
      refuse("only a value of 4 or 8 bytes can be read from memory; pass it directly");
    }
    check_word(kernel_.program->device(), region, size,
               fmt::format("argument {} of kernel '{}'", index_ + 1, kernel_.info().name));
    auto& indirect = bound.add_extras().indirect;
    if (indirect.size() == Indirection::kMaxArguments) {
      refuse(fmt::format("at most {} arguments can be read from memory; pass a pointer to the rest",
                         Indirection::kMaxArguments));
    }
    region.size = size;
    bound.resources.push_back(region.buffer);
    indirect.emplace_back(std::move(region), parameter_.offset_bytes);
  }

  void bind_kernel(BoundArguments& bound) const {
    require_enqueue();
    const DeviceState& device = kernel_.program->device();
    const KernelState& child =
        Access::state(Access::object<Kernel>(argument_), "Kernel").on(device);
    if (const auto obstacle = device.backend->prepare(*child.loaded, {.path = Path::resident})) {
      refuse(fmt::format("a running kernel can submit only resident ones, and '{}' is not: {}",
                         child.info().name, *obstacle));
    }
    abi::KernelPort port = device.backend->child_port(*child.loaded);
    port.max_block = std::min<u32>(port.max_block, child.info().max_block);
    port.argument_bytes = child.argument_bytes;
    bind_reference("KernelRef", port);
    bound.resources.push_back(child.program->shared_from_this());
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    const std::string type =
        parameter_.type.empty() ? fmt::format("{} bytes", parameter_.size_bytes) : parameter_.type;
    const std::string name = parameter_.name.empty() ? "" : fmt::format(" '{}'", parameter_.name);
    throw Error(ErrorCode::invalid_argument,
                fmt::format("kernel '{}', argument {}{} ({}): {}", kernel_.info().name, index_ + 1,
                            name, type, why));
  }

  [[noreturn]] void refuse_kind(std::string_view given) const {
    const char* wanted = "a number";
    if (parameter_.kind == Wanted::pointer) {
      wanted = "a Buffer or a pointer";
    } else if (parameter_.kind == Wanted::local) {
      wanted = "local(bytes)";
    } else if (parameter_.kind == Wanted::aggregate || parameter_.kind == Wanted::unknown) {
      wanted = "a value of the parameter's own type";
    }
    refuse(fmt::format("it was given {}; pass {}", given, wanted));
  }

  [[noreturn]] void refuse_size(std::size_t given) const {
    refuse(fmt::format("it takes {} bytes and was given {}; declare the type alike on both sides",
                       parameter_.size_bytes, given));
  }

  [[noreturn]] void refuse_device(const DeviceState& device) const {
    refuse(fmt::format("it belongs to another Device ({}); copy it, or make it on this one",
                       device.info.id));
  }

  void require_here(const DeviceState& device) const {
    if (&device != &kernel_.program->device()) {
      refuse_device(device);
    }
  }

  void require_enqueue() const {
    require(kernel_.program->device(), &Capabilities::device_side_enqueue, "device_side_enqueue",
            "give a kernel a Queue or a Kernel; submit from the host");
  }

  template <class T>
  void put(T value) const {
    std::memcpy(target_, &value, sizeof value);
  }

  void bind_address(u64 address) const {
    const bool untyped = parameter_.kind == Wanted::integer || parameter_.kind == Wanted::unknown;
    if (parameter_.kind != Wanted::pointer && !(untyped && parameter_.size_bytes == sizeof(u64))) {
      refuse_kind("a buffer or a pointer");
    }
    put(address);
  }

  void bind_local(u64 size_bytes) const {
    if (parameter_.kind != Wanted::local) {
      refuse_kind("local memory, which only a __local pointer of OpenCL C takes");
    }
    put(size_bytes);
  }

  /// `bits` is in two's complement if `negative`.
  void bind_integer(u64 bits, bool negative) const {
    const auto shown = [&] {
      return negative ? std::to_string(static_cast<std::int64_t>(bits)) : std::to_string(bits);
    };
    if (parameter_.kind == Wanted::pointer || parameter_.kind == Wanted::aggregate ||
        parameter_.kind == Wanted::local) {
      refuse_kind("the number " + shown());
    }
    const u64 magnitude = negative ? 0 - bits : bits;
    if (parameter_.kind == Wanted::floating) {
      const int digits = std::bit_width(magnitude) - std::countr_zero(magnitude);
      if (digits > std::numeric_limits<double>::digits) {
        refuse(shown() + " cannot be held exactly; convert it yourself if rounding is meant");
      }
      bind_floating(negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude));
      return;
    }
    if (!fits(magnitude, negative)) {
      refuse(shown() + " is out of its range");
    }
    switch (parameter_.size_bytes) {
      case sizeof(u32):
        put(static_cast<u32>(bits));
        break;
      case sizeof(u64):
        put(bits);
        break;
      default:
        std::memset(target_, negative ? 0xff : 0, parameter_.size_bytes);
        std::memcpy(target_, &bits, std::min(sizeof bits, parameter_.size_bytes));
    }
  }

  [[nodiscard]] bool fits(u64 magnitude, bool negative) const {
    if (parameter_.kind == Wanted::boolean) {
      return !negative && magnitude <= 1;
    }
    const std::size_t width = 8 * parameter_.size_bytes;
    if (negative) {
      return parameter_.kind != Wanted::unsigned_integer &&
             static_cast<std::size_t>(std::bit_width(magnitude - 1)) < width;
    }
    const std::size_t sign = parameter_.kind == Wanted::signed_integer ? 1 : 0;
    return std::bit_width(magnitude) + sign <= width;
  }

  void bind_floating(double value) const {
    if (parameter_.kind != Wanted::floating && parameter_.kind != Wanted::unknown) {
      bind_whole(value);
    } else if (parameter_.size_bytes == sizeof(double)) {
      put(value);
    } else if (parameter_.size_bytes != sizeof(float)) {
      refuse("numbers are converted only to float and double; pass the value's bytes");
    } else if (!std::isfinite(value) || (std::abs(value) <= std::numeric_limits<float>::max() &&
                                         static_cast<float>(value) == value)) {
      put(static_cast<float>(value));
    } else {
      refuse(
          fmt::format("a float cannot hold {} exactly; pass a float if rounding is meant", value));
    }
  }

  void bind_whole(double value) const {
    if (parameter_.kind == Wanted::integer) {
      // In PTX, untyped bits may be meant as a float, so neither reading is safe.
      refuse_kind(fmt::format("the floating-point number {}", value));
    }
    if (value != std::trunc(value) || value < -0x1p63 || value >= 0x1p64) {
      refuse(fmt::format("it was given {}, which it cannot hold exactly", value));
    }
    bind_integer(
        value < 0 ? static_cast<u64>(static_cast<std::int64_t>(value)) : static_cast<u64>(value),
        value < 0);
  }

  [[gnu::always_inline]] void bind_bytes(const void* bytes, std::size_t size) const {
    if (size != parameter_.size_bytes) {
      refuse_size(size);
    }
    if (size == sizeof(u64)) {
      std::memcpy(target_, bytes, sizeof(u64));  // With a constant size, it is no call.
    } else {
      std::memcpy(target_, bytes, size);
    }
  }

  void bind_struct(const void* bytes, std::size_t size) const {
    if (parameter_.kind != Wanted::aggregate && parameter_.kind != Wanted::unknown &&
        parameter_.kind != Wanted::integer) {
      refuse_kind("a struct");
    }
    bind_bytes(bytes, size);
  }

  template <class T>
  void bind_reference(std::string_view type, const T& value) const {
    const auto is = [&](std::string_view name) { return parameter_.type.ends_with(name); };
    const bool other = !is(type) && (is("SignalRef") || is("QueueRef") || is("KernelRef"));
    if (other || (parameter_.kind != Wanted::aggregate && parameter_.kind != Wanted::unknown)) {
      refuse_kind(fmt::format("what only a ringlane::{} takes", type));
    }
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some references are one pointer.
    bind_bytes(static_cast<const void*>(&value), sizeof value);
  }

  const KernelState& kernel_;
  const Parameter& parameter_;
  const Argument& argument_;
  std::size_t index_;
  u8* target_;
};

[[noreturn]] void refuse_count(const KernelInfo& info, std::size_t given) {
  std::string list;
  for (const Parameter& parameter : info.parameters) {
    list += fmt::format("{}{}{}{}", list.empty() ? "" : ", ",
                        parameter.type.empty() ? "?" : parameter.type,
                        parameter.name.empty() ? "" : " ", parameter.name);
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("kernel '{}' takes {} arguments ({}), but was given {}", info.name,
                          info.parameters.size(), list, given));
}

/// See LoadedKernel::validator.
void append_extents(Arguments arguments, BoundArguments& bound) {
  for (const Argument& argument : arguments) {
    const Given given = Access::kind(argument);
    const bool is_buffer =
        given == Given::buffer || given == Given::read_buffer || given == Given::written_buffer;
    const auto extent = std::bit_cast<std::array<std::byte, sizeof(std::size_t)>>(
        is_buffer ? Access::object<Buffer>(argument).size_bytes() : kUnknownExtent);
    bound.bytes.insert(bound.bytes.end(), extent.begin(), extent.end());
  }
}

}  // namespace

bool bind_plain(const KernelState& kernel, Arguments arguments, PlainArguments& bound) {
  if (arguments.size() != kernel.info().parameters.size() ||
      kernel.argument_bytes > kMaxArgumentBytes || kernel.loaded->validator != nullptr) {
    return false;
  }
  bound.size = kernel.argument_bytes;
  std::memset(bound.storage.data(), 0, bound.size);  // So that equal arguments have equal padding.
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Binder binder(kernel, arguments, index, reinterpret_cast<u8*>(bound.storage.data()));
    if (Access::kind(arguments[index]) == Given::buffer) {
      if (const BufferState* buffer = binder.bind_buffer()) {
        bound.buffers.push_back(buffer);
      }
    } else if (!binder.bind_value()) {
      return false;
    }
  }
  return true;
}

void bind(const KernelState& kernel, Arguments arguments, BoundArguments& bound,
          std::vector<BufferAccess>& accesses) {
  if (arguments.size() != kernel.info().parameters.size()) {
    refuse_count(kernel.info(), arguments.size());
  }
  if (kernel.argument_bytes > kMaxArgumentBytes) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("kernel '{}' takes {} bytes of arguments, and the limit is {}; "
                            "pass the large ones in a Buffer",
                            kernel.info().name, kernel.argument_bytes, kMaxArgumentBytes));
  }
  bound.bytes.resize(kernel.argument_bytes);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Binder binder(kernel, arguments, index, reinterpret_cast<u8*>(bound.bytes.data()));
    const Given given = Access::kind(arguments[index]);
    if (given == Given::signal) {
      binder.bind_signal(bound);
    } else if (given == Given::queue) {
      binder.bind_queue(bound);
    } else if (given == Given::kernel) {
      binder.bind_kernel(bound);
    } else if (given == Given::indirect) {
      binder.bind_indirect(bound);
    } else if (const BufferState* buffer = binder.bind_value() ? nullptr : binder.bind_buffer()) {
      if (given != Given::buffer) {
        accesses.push_back({Access::region(Access::object<Buffer>(arguments[index])),
                            given == Given::written_buffer});
      }
      if (bound.resources.empty() || bound.resources.back().get() != buffer) {
        bound.resources.push_back(buffer->shared_from_this());
      }
    }
  }
  if (const Validator* validator = kernel.loaded->validator) {
    append_extents(arguments, bound);
    validator->validate(std::span(bound.bytes.data(), bound.bytes.size()));
  }
}

}  // namespace ringlane::detail

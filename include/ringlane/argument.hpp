#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ringlane/buffer.hpp>
#include <span>
#include <type_traits>

namespace ringlane {

class Kernel;
class Queue;
class Signal;

/// The most bytes that one kernel's arguments may take.
inline constexpr std::size_t kMaxArgumentBytes = 4096;

/// One argument of a kernel. It refers to its value, which submission copies, so it must not
/// outlive that value. Numbers are converted to the parameter's type if nothing is lost, and
/// refused if not.
class Argument {
 public:
  enum class Kind : std::uint8_t {
    signed_integer,
    unsigned_integer,
    floating,
    boolean,
    pointer,
    structure,
    bytes,
    buffer,
    read_buffer,
    written_buffer,
    signal,
    queue,
    kernel,
    local,
    indirect,
  };

  template <std::signed_integral Value>
  Argument(Value value)
      : Argument(Kind::signed_integer, static_cast<std::uint64_t>(std::int64_t{value}), nullptr) {}
  template <std::unsigned_integral Value>
  Argument(Value value)
      : Argument(std::same_as<Value, bool> ? Kind::boolean : Kind::unsigned_integer, value,
                 nullptr) {}
  template <class Value>
    requires std::is_enum_v<Value>
  Argument(Value value) : Argument(static_cast<std::underlying_type_t<Value>>(value)) {}
  Argument(double value) : Argument(Kind::floating, std::bit_cast<std::uint64_t>(value), nullptr) {}
  Argument(float value) : Argument(double{value}) {}

  /// An address that the device can reach. Keeping its memory alive is up to the caller.
  Argument(const volatile void* pointer)
      : Argument(Kind::pointer, std::bit_cast<std::uintptr_t>(pointer), nullptr) {}
  Argument(std::nullptr_t) : Argument(Kind::pointer, 0, nullptr) {}

  /// A struct, by value. Its size must be the parameter's.
  template <Plain Value>
    requires(std::is_class_v<Value> || std::is_union_v<Value>) && (!std::same_as<Value, Argument>)
  Argument(const Value& value) : Argument(Kind::structure, sizeof(Value), &value) {}

  Argument(const Buffer& buffer) : Argument(Kind::buffer, 0, &buffer) {}

  /// For the SignalRef, QueueRef and KernelRef of <ringlane/device/api.cuh>.
  Argument(const Signal& signal) : Argument(Kind::signal, 0, &signal) {}
  Argument(const Queue& queue) : Argument(Kind::queue, 0, &queue) {}
  Argument(const Kernel& kernel) : Argument(Kind::kernel, 0, &kernel) {}

  /// The parameter's bytes as they are, whatever its type.
  static Argument from_bytes(std::span<const std::byte> bytes) {
    return {Kind::bytes, bytes.size(), bytes.data()};
  }

  friend Argument reads(const Buffer& buffer);
  friend Argument writes(const Buffer& buffer);
  friend Argument local(std::size_t size_bytes);
  friend Argument indirect(const Buffer& value);

 private:
  friend struct detail::Access;

  Argument(Kind kind, std::uint64_t bits, const void* object)
      : kind_(kind), bits_(bits), object_(object) {}

  Kind kind_;
  std::uint64_t bits_;  // A number widened to 64 bits, an address, or the size of *object_.
  const void* object_;
};

/// Dataflow: the task waits for earlier tasks that were marked as writing any of these bytes.
inline Argument reads(const Buffer& buffer) { return {Argument::Kind::read_buffer, 0, &buffer}; }

/// Dataflow: the task waits for earlier tasks marked as reading or writing any of these bytes.
inline Argument writes(const Buffer& buffer) {
  return {Argument::Kind::written_buffer, 0, &buffer};
}

/// For a `__local` pointer of OpenCL C: this much memory for each block.
inline Argument local(std::size_t size_bytes) {
  return {Argument::Kind::local, size_bytes, nullptr};
}

/// The parameter's value is read from the start of this buffer as the task starts, so an earlier
/// task or a board can supply it. For up to four parameters, each of 4 or 8 bytes and aligned so.
inline Argument indirect(const Buffer& value) { return {Argument::Kind::indirect, 0, &value}; }

/// A list of arguments made at run time.
using Arguments = std::span<const Argument>;

/// Anything that a kernel can be given, other than a list of such things.
template <class Value>
concept KernelArgument =
    std::convertible_to<const Value&, Argument> && !std::convertible_to<const Value&, Arguments>;

}  // namespace ringlane

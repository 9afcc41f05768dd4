// The one way into the public handles.
#pragma once

#include <ringlane/ringlane.hpp>

#include "runtime/resources.hpp"

namespace ringlane::detail {

/// What users' handles share. Tasks do not: when the last handle goes, the device closes.
class DeviceOwner {
 public:
  explicit DeviceOwner(std::shared_ptr<DeviceState> device);
  DeviceOwner(const DeviceOwner&) = delete;
  DeviceOwner& operator=(const DeviceOwner&) = delete;
  ~DeviceOwner();

  const std::shared_ptr<DeviceState> state;
};

/// A pointer to `state` for a handle: it also keeps the device open.
template <class T>
std::shared_ptr<T> hand_out(std::shared_ptr<const void> owner, std::shared_ptr<T> state) {
  T* pointer = state.get();
  // The pair's second member goes first.
  using Pair = std::pair<std::shared_ptr<const void>, std::shared_ptr<T>>;
  return {std::make_shared<Pair>(std::move(owner), std::move(state)), pointer};
}

[[noreturn]] void refuse_empty(const char* type);

/// Made ahead, since a message takes memory too. Copying it does not.
// NOLINTNEXTLINE(bugprone-throw-keyword-missing)
inline const Error kNoHostMemory(
    ErrorCode::out_of_memory,
    "the host has too little memory for another task, node or edge; free some");

/// Calls `body`, and turns std::bad_alloc into Error.
template <class Body>
auto with_memory(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw Error(kNoHostMemory);
  }
}

struct Access {
  template <class Handle>
  static auto& pointer(Handle& handle) {
    return handle.state_;
  }

  /// Throws Error for a handle that was default-constructed or moved from.
  template <class Handle>
  static auto& state(const Handle& handle, const char* type) {
    if (!handle.state_) {
      refuse_empty(type);
    }
    return *handle.state_;
  }

  static Buffer buffer(std::shared_ptr<BufferState> state, std::size_t size_bytes) {
    Buffer buffer;
    buffer.state_ = std::move(state);
    buffer.size_bytes_ = size_bytes;
    return buffer;
  }
  static std::size_t offset(const Buffer& buffer) { return buffer.offset_bytes_; }
  static Region region(const Buffer& buffer) {
    return {buffer.state_ ? buffer.state_->shared_from_this() : nullptr, buffer.offset_bytes_,
            buffer.size_bytes_};
  }

  static Argument::Kind kind(const Argument& argument) { return argument.kind_; }
  static u64 bits(const Argument& argument) { return argument.bits_; }
  template <class T>
  static const T& object(const Argument& argument) {
    return *static_cast<const T*>(argument.object_);
  }

  static Task task(Timepoint point) {
    Task task;
    task.timeline_ = std::move(point.timeline);
    task.value_ = point.value;
    return task;
  }
  static Timepoint timepoint(const Task& task) { return {task.timeline_, task.value_}; }

  static Queue queue(std::shared_ptr<DeviceOwner> device, std::shared_ptr<QueueState> state) {
    Queue queue;
    queue.device_ = std::move(device);
    queue.state_ = std::move(state);
    return queue;
  }
};

}  // namespace ringlane::detail

#pragma once

#include <cstddef>
#include <ringlane/buffer.hpp>
#include <utility>

namespace ringlane::stream::detail {

/// Equal parts of one buffer: the pages of a ring, say, or a stage's output for each of them.
class SlotArray {
 public:
  SlotArray() = default;
  /// The first `bytes` of each `stride` are in use.
  SlotArray(Buffer buffer, std::size_t stride, std::size_t bytes)
      : buffer_(std::move(buffer)),
        device_(static_cast<std::byte*>(buffer_.data())),
        host_(buffer_.memory() == Memory::host ? buffer_.host_span<std::byte>().data() : nullptr),
        stride_(stride),
        bytes_(bytes) {}

  [[nodiscard]] bool empty() const { return bytes_ == 0; }
  [[nodiscard]] bool is_in_device_memory() const { return !empty() && host_ == nullptr; }
  [[nodiscard]] std::size_t stride() const { return stride_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  [[nodiscard]] std::byte* on_device(std::size_t slot) const { return device_ + slot * stride_; }
  /// Empty for device memory.
  [[nodiscard]] std::span<std::byte> on_host(std::size_t slot) const {
    return host_ == nullptr ? std::span<std::byte>() : std::span(host_ + slot * stride_, bytes_);
  }
  [[nodiscard]] Buffer view(std::size_t slot, std::size_t bytes, std::size_t offset = 0) const {
    return buffer_.view(slot * stride_ + offset, bytes);
  }

 private:
  Buffer buffer_;
  std::byte* device_ = nullptr;
  std::byte* host_ = nullptr;
  std::size_t stride_ = 0;
  std::size_t bytes_ = 0;
};

/// One of those parts.
struct Place {
  const SlotArray* array = nullptr;
  std::size_t index = 0;

  [[nodiscard]] std::byte* on_device() const { return array->on_device(index); }
  [[nodiscard]] Buffer view(std::size_t bytes, std::size_t offset = 0) const {
    return array->view(index, bytes, offset);
  }
};

}  // namespace ringlane::stream::detail

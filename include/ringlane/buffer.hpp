#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/standard.hpp>
#include <span>
#include <type_traits>

namespace ringlane {

namespace detail {
struct Access;
class BufferState;
}  // namespace detail

enum class Memory : std::uint8_t {
  device,  ///< The device's own memory.
  host,    ///< Pinned host memory, which the host and kernels both read and write.
};

/// A value whose bytes can be handed to a device.
template <class Value>
concept Plain = std::is_trivially_copyable_v<Value>;

/// A range of memory that kernels can use. Copies and views share it. It is freed once the last of
/// them is gone and every task that was given it has ended, so a Buffer may be destroyed at any
/// time.
///
/// upload, download, fill and copy_from block until done. They first wait for the tasks that were
/// given the buffer or any view of it, as an argument or in TaskOptions; from a host function, only
/// for those that have started. If such a task waits five seconds for a signal that only this
/// process can change, they throw Error. An address from data() counts as the buffer, among a
/// kernel's arguments.
class Buffer {
 public:
  /// Empty; a kernel sees it as a null pointer.
  Buffer() = default;

  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_bytes_; }
  [[nodiscard]] Memory memory() const noexcept;

  /// The address that kernels use, for pointers inside structs and for other CUDA code.
  [[nodiscard]] void* data() const noexcept;

  /// The contents, in place. Throws Error unless the host can touch them, and they are aligned.
  template <Plain Value>
  [[nodiscard]] std::span<Value> host_span() const {
    return {static_cast<Value*>(host_data(alignof(Value))), size_bytes_ / sizeof(Value)};
  }

  /// Part of this buffer. Throws Error if it does not lie inside.
  [[nodiscard]] Buffer view(std::size_t offset_bytes, std::size_t size_bytes) const;

  /// Writes `values` at the start. Throws Error if they do not fit.
  template <Plain Value, std::size_t kExtent>
  void upload(std::span<Value, kExtent> values) const {
    upload_bytes(std::as_bytes(values));
  }

  /// Fills `values` from the start. Throws Error if the buffer is shorter.
  template <Plain Value, std::size_t kExtent>
  void download(std::span<Value, kExtent> values) const {
    download_bytes(std::as_writable_bytes(values));
  }

  /// Repeats `value`, whose size must divide the buffer's.
  template <Plain Value>
  void fill(const Value& value) const {
    fill_bytes(std::as_bytes(std::span{&value, 1}));
  }

  /// Copies all of `source`, which may be on another device, to the start. They must not overlap.
  void copy_from(const Buffer& source) const;

  /// A new file descriptor, for the driver of a board that is to write here. The caller closes it.
  /// Throws Error unless this is a GPU's memory, and starts and ends on the host's page boundaries.
  [[nodiscard]] int export_dma_buf() const;

 private:
  friend struct detail::Access;

  [[nodiscard]] void* host_data(std::size_t alignment) const;
  void upload_bytes(std::span<const std::byte> bytes) const;
  void download_bytes(std::span<std::byte> bytes) const;
  void fill_bytes(std::span<const std::byte> pattern) const;

  std::shared_ptr<detail::BufferState> state_;
  std::size_t offset_bytes_ = 0;
  std::size_t size_bytes_ = 0;
};

}  // namespace ringlane

#include <fmt/core.h>
#include <unistd.h>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"
#include "runtime/transfer.hpp"

namespace ringlane {
namespace {

void expose(const detail::BufferState& buffer) {
  if (buffer.expose()) {
    buffer.device().exposed_buffers.add(buffer);
  }
}

}  // namespace

Memory Buffer::memory() const noexcept { return state_ ? state_->memory : Memory::device; }

void* Buffer::data() const noexcept {
  if (!state_) {
    return nullptr;
  }
  expose(*state_);
  return state_->address + offset_bytes_;
}

void* Buffer::host_data(std::size_t alignment) const {
  if (!state_) {
    return nullptr;
  }
  if (state_->host_address == nullptr) {
    detail::refuse_buffer("it is device memory; download it, or allocate it with Memory::host");
  }
  std::byte* address = state_->host_address + offset_bytes_;
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    detail::refuse_buffer(fmt::format(
        "it is not aligned to {} bytes; start the view at a multiple of that", alignment));
  }
  expose(*state_);
  return address;
}

Buffer Buffer::view(std::size_t offset_bytes, std::size_t size_bytes) const {
  if (offset_bytes > size_bytes_ || size_bytes > size_bytes_ - offset_bytes) {
    detail::refuse_buffer(
        fmt::format("a view of {} bytes from offset {} does not lie within its {} bytes",
                    size_bytes, offset_bytes, size_bytes_));
  }
  Buffer view = *this;
  view.offset_bytes_ += offset_bytes;
  view.size_bytes_ = size_bytes;
  return view;
}

void Buffer::upload_bytes(std::span<const std::byte> bytes) const {
  if (bytes.size() > size_bytes_) {
    detail::refuse_buffer(fmt::format("{} bytes cannot be uploaded into its {}; allocate more",
                                      bytes.size(), size_bytes_));
  }
  if (!bytes.empty()) {
    detail::upload(detail::Access::region(view(0, bytes.size())), bytes.data());
  }
}

void Buffer::download_bytes(std::span<std::byte> bytes) const {
  if (bytes.size() > size_bytes_) {
    detail::refuse_buffer(fmt::format("{} bytes cannot be downloaded from its {}; ask for fewer",
                                      bytes.size(), size_bytes_));
  }
  if (!bytes.empty()) {
    detail::download(bytes.data(), detail::Access::region(view(0, bytes.size())));
  }
}

void Buffer::fill_bytes(std::span<const std::byte> pattern) const {
  const detail::Region region = detail::Access::region(*this);
  detail::check_fill(region, pattern.size());
  if (region.size != 0) {
    detail::await_uses(*state_);
    state_->device().backend->fill(region.address(), region.size, pattern);
  }
}

int Buffer::export_dma_buf() const {
  if (size_bytes_ == 0 || state_->host_address != nullptr) {
    throw Error(ErrorCode::unsupported,
                "buffer: only a GPU's own memory exports as a dma-buf; use Memory::device on one");
  }
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  if ((reinterpret_cast<std::uintptr_t>(data()) | size_bytes_) % page_bytes != 0) {
    detail::refuse_buffer(fmt::format(
        "a dma-buf starts and ends on multiples of {} bytes; export a view", page_bytes));
  }
  return state_->device().backend->export_dma_buf(data(), size_bytes_);
}

void Buffer::copy_from(const Buffer& source) const {
  const detail::Region to = detail::Access::region(*this);
  const detail::Region from = detail::Access::region(source);
  detail::check_copy(to, from);
  if (from.size != 0) {
    detail::await_uses(*to.buffer);
    detail::await_uses(*from.buffer);
    detail::copy_now(to, from);
  }
}

}  // namespace ringlane

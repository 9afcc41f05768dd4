#include <fmt/core.h>
#include <unistd.h>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {
namespace detail {
namespace {

[[noreturn]] void refuse_buffer(const std::string& why) {
  throw Error(ErrorCode::invalid_argument, "buffer: " + why);
}

void check_readable(const BufferState& buffer) {
  if (buffer.write_only) {
    refuse_buffer("a board's memory is only written; read it through a mapping of its BAR");
  }
}

void copy_through_host(const Region& to, const Region& from) {
  constexpr std::size_t kPieceBytes = std::size_t{16} << 20U;
  std::vector<std::byte> piece(std::min(from.size, kPieceBytes));
  for (std::size_t done = 0; done < from.size; done += piece.size()) {
    const std::size_t size = std::min(piece.size(), from.size - done);
    from.buffer->device().backend->copy(piece.data(), from.address() + done, size);
    to.buffer->device().backend->copy(to.address() + done, piece.data(), size);
  }
}

}  // namespace

void check_copy(const Region& to, const Region& from) {
  if (from.buffer) {
    check_readable(*from.buffer);
  }
  if (from.size > to.size) {
    refuse_buffer(fmt::format("{} bytes cannot be copied into {}; copy a view of the source",
                              from.size, to.size));
  }
  if (from.size != 0 && to.address() < from.address() + from.size &&
      from.address() < to.address() + from.size) {
    refuse_buffer("the source and the destination of a copy overlap; copy through a third buffer");
  }
}

void check_fill(const Region& to, std::size_t pattern_bytes) {
  if (to.size % pattern_bytes != 0) {
    refuse_buffer(fmt::format("its {} bytes are no multiple of the value's {}; fill a view",
                              to.size, pattern_bytes));
  }
}

void copy_now(const Region& to, const Region& from) {
  const BufferState& target = *to.buffer;
  const BufferState& source = *from.buffer;
  if (target.host_address != nullptr && source.host_address != nullptr) {
    std::memcpy(target.host_address + to.offset, source.host_address + from.offset, from.size);
    return;
  }
  const DeviceInfo& here = target.device().info;
  const DeviceInfo& there = source.device().info;
  if (target.host_address == nullptr && source.host_address == nullptr &&
      &target.device() != &source.device() &&
      !(here.capabilities.shared_addresses && there.capabilities.shared_addresses)) {
    copy_through_host(to, from);
    return;
  }
  // The back end of whichever is out of the host's reach takes the other by its host address.
  const auto reach = [](const Region& region) {
    std::byte* host = region.buffer->host_address;
    return host != nullptr ? host + region.offset : region.address();
  };
  (target.host_address == nullptr ? target : source)
      .device()
      .backend->copy(reach(to), reach(from), from.size);
}

}  // namespace detail

Memory Buffer::memory() const noexcept { return state_ ? state_->memory : Memory::device; }

void* Buffer::data() const noexcept {
  if (!state_) {
    return nullptr;
  }
  state_->expose();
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
  state_->expose();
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
  if (bytes.empty()) {
    return;
  }
  if (state_->host_address != nullptr) {
    std::memmove(state_->host_address + offset_bytes_, bytes.data(), bytes.size());
  } else {
    state_->device().backend->copy(state_->address + offset_bytes_, bytes.data(), bytes.size());
  }
}

void Buffer::download_bytes(std::span<std::byte> bytes) const {
  if (bytes.size() > size_bytes_) {
    detail::refuse_buffer(fmt::format("{} bytes cannot be downloaded from its {}; ask for fewer",
                                      bytes.size(), size_bytes_));
  }
  if (bytes.empty()) {
    return;
  }
  detail::check_readable(*state_);
  if (state_->host_address != nullptr) {
    std::memmove(bytes.data(), state_->host_address + offset_bytes_, bytes.size());
  } else {
    state_->device().backend->copy(bytes.data(), state_->address + offset_bytes_, bytes.size());
  }
}

void Buffer::fill_bytes(std::span<const std::byte> pattern) const {
  const detail::Region region = detail::Access::region(*this);
  detail::check_fill(region, pattern.size());
  if (region.size != 0) {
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
    detail::copy_now(to, from);
  }
}

}  // namespace ringlane

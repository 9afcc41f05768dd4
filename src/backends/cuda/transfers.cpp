#include "backends/cuda/transfers.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/host_memory.hpp"
#include "backends/cuda/mapping.hpp"

namespace ringlane::cuda {
namespace {

// About as many threads as it takes to fill PCIe from pageable memory.
constexpr std::size_t kChannels = 4;
// Large enough to hide the cost of a call, and small enough to stay in the CPU's cache.
constexpr std::size_t kChunkBytes = std::size_t{512} << 10U;
constexpr std::size_t kChannelBytes = 2 * kChunkBytes;
constexpr std::string_view kCopyAction = "copy a buffer";

Region locate_trusted(const void* address, std::size_t size_bytes) {
  return pinned_by_map(address, size_bytes) ? Region{} : locate(address, size_bytes);
}

bool needs_staging(const Region& region) {
  return region.kind == Region::Kind::pageable ||
         (region.kind == Region::Kind::pinned && !region.whole);
}

}  // namespace

/// A stream, and two chunks of pinned memory: the CPU works on one while the GPU has the other.
class Transfers::Channel {
 public:
  Channel(StreamHandle stream, detail::Block staging)
      : stream_(std::move(stream)), staging_(std::move(staging)) {}

  [[nodiscard]] CUstream stream() const { return stream_.get(); }

  void start_copy(void* to, const void* from, std::size_t size_bytes) const {
    check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), size_bytes, stream()),
          kCopyAction);
  }

  void finish(std::string_view action = kCopyAction) const {
    check(driver().cuStreamSynchronize(stream()), action);
  }

  void upload(std::byte* to, const std::byte* from, std::size_t size_bytes) const {
    for (std::size_t at = 0; at < size_bytes; at += kChunkBytes) {
      const std::size_t bytes = std::min(kChunkBytes, size_bytes - at);
      std::memcpy(chunk_for(at), from + at, bytes);
      if (at > 0) {
        finish();  // Frees the other chunk for the next turn.
      }
      start_copy(to + at, chunk_for(at), bytes);
    }
    finish();
  }

  void download(std::byte* to, const std::byte* from, std::size_t size_bytes) const {
    const auto bytes_at = [&](std::size_t at) { return std::min(kChunkBytes, size_bytes - at); };
    start_copy(chunk_for(0), from, bytes_at(0));
    for (std::size_t at = 0; at < size_bytes; at += kChunkBytes) {
      finish();
      if (const std::size_t next = at + kChunkBytes; next < size_bytes) {
        start_copy(chunk_for(next), from + next, bytes_at(next));
      }
      std::memcpy(to + at, chunk_for(at), bytes_at(at));
    }
  }

 private:
  [[nodiscard]] std::byte* chunk_for(std::size_t at) const {
    return staging_.as<std::byte>() + at % kChannelBytes;
  }

  StreamHandle stream_;
  detail::Block staging_;
};

Transfers::Transfers(const Gpu& gpu, const Services& services, StreamPool& streams,
                     detail::BlockPool& host_pool)
    : gpu_(gpu), services_(services), streams_(streams), host_pool_(host_pool) {}

Transfers::~Transfers() = default;

template <class Work>
void Transfers::on_a_channel(Work work) {
  std::unique_lock lock(mutex_);
  // Made only as needed: streams share a few hardware queues, and can stall those they share with.
  if (free_channels_.empty() && channels_ < kChannels) {
    free_channels_.push_back(std::make_unique<Channel>(streams_.take(gpu_.top_priority),
                                                       host_pool_.allocate(kChannelBytes)));
    ++channels_;
  }
  channel_freed_.wait(lock, [&] { return !free_channels_.empty(); });
  const auto give_back = [this](Channel* channel) {
    const std::lock_guard relock(mutex_);
    free_channels_.emplace_back(channel);
    channel_freed_.notify_one();
  };
  const std::unique_ptr<Channel, decltype(give_back)> channel(free_channels_.back().release(),
                                                              give_back);
  free_channels_.pop_back();
  lock.unlock();
  work(*channel);
}

void Transfers::copy(void* to, const void* from, std::size_t size_bytes) {
  if (size_bytes == 0) {
    return;
  }
  const ContextScope scope(gpu_.context);
  const Region target = locate_trusted(to, size_bytes);
  const Region source = locate_trusted(from, size_bytes);
  if (target.on_host() && source.on_host()) {
    std::memmove(to, from, size_bytes);
    return;
  }
  on_a_channel([&](const Channel& channel) {
    if (needs_staging(source)) {
      channel.upload(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size_bytes);
    } else if (needs_staging(target)) {
      channel.download(static_cast<std::byte*>(to), static_cast<const std::byte*>(from),
                       size_bytes);
    } else {
      channel.start_copy(to, from, size_bytes);
      channel.finish();
    }
  });
}

void Transfers::fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) {
  if (size_bytes == 0) {
    return;
  }
  const ContextScope scope(gpu_.context);
  if (locate(to, size_bytes).on_host()) {
    cpu::fill_pattern(to, size_bytes, pattern);
    return;
  }
  on_a_channel([&](const Channel& channel) {
    for (const OwnedCall& part : services_.fill(to, size_bytes, pattern)) {
      launch_now(part.call(), channel.stream());
    }
    channel.finish("fill a buffer");
  });
}

}  // namespace ringlane::cuda

// What a stage of ringlane::stream can do with its page. It works on both paths and on the CPU. A
// stage that only reads its page and writes its output needs no header.
#pragma once

#include <ringlane/device/clock.cuh>
#include <ringlane/device/stream_abi.hpp>

namespace ringlane::stream {

/// A kernel parameter that the pipeline fills in. Declare it anywhere after `out`.
class PageRef {
 public:
  /// blockIdx.x and gridDim.x, for a stage that may be run in pieces: see Stage::block_bytes.
  RINGLANE_DEVICE unsigned block() const { return port_.first_block + blockIdx.x; }
  RINGLANE_DEVICE unsigned blocks() const { return port_.blocks != 0 ? port_.blocks : gridDim.x; }

  /// No later stage sees the page, and its result is marked. Any thread may call it.
  RINGLANE_DEVICE void reject() const {
    abi::store<abi::Order::relaxed>(&port_.record->rejected, abi::u64{port_.stage} + 1);
  }

  /// Sends `value` where Options::replies says. One thread of a stage may call it. On a GPU it does
  /// not wait for earlier writes: call __threadfence_system() first if the receiver reads those.
  RINGLANE_DEVICE void reply(abi::u64 value) const {
    if ((port_.flags & abi::kWantsReplies) == 0) {
      return;
    }
    if ((port_.flags & abi::kNarrowReply) != 0) {
      abi::store<kReply>(static_cast<abi::u32*>(port_.reply_word), static_cast<abi::u32>(value));
    } else if (port_.reply_word != nullptr) {
      abi::store<kReply>(static_cast<abi::u64*>(port_.reply_word), value);
    }
    port_.record->reply = value;
    port_.record->replied_ns = abi::now_ns();
  }

  /// One thread of every block calls this, at most once in a stage. The last to do so gets true,
  /// and in `value` the sum of all their values; it then sees what those threads wrote before.
  RINGLANE_DEVICE bool sum_over_blocks(abi::u64& value) const {
    using abi::Order;
    const abi::u64 all = abi::u64{blocks()} * gridDim.y * gridDim.z;
    if (all == 1) {
      return true;
    }
    abi::fetch_add<Order::relaxed>(&port_.grid_sum->total, value);
    // Releases this block's share, and acquires those of the blocks that came before.
    if (abi::fetch_add<Order::acquire_release>(&port_.grid_sum->arrivals, 1) + 1 != all) {
      return false;
    }
    value = abi::exchange<Order::relaxed>(&port_.grid_sum->total, 0);
    abi::store<Order::relaxed>(&port_.grid_sum->arrivals, 0);
    return true;
  }

  /// Whether no packet is missing. It reads no memory.
  RINGLANE_DEVICE bool complete() const { return (port_.flags & abi::kIncomplete) == 0; }

  // These read the host's memory, as PageInfo gave it. All are 0 in a ring that others fill.

  RINGLANE_DEVICE bool missing(unsigned packet) const {
    return !complete() && packet / 64 < port_.record->mask_words &&
           (mask()[packet / 64] >> packet % 64 & 1U) != 0;
  }
  RINGLANE_DEVICE abi::u64 frame_id() const { return port_.record->frame_id; }
  RINGLANE_DEVICE abi::u64 acquisition() const { return port_.record->acquisition; }
  RINGLANE_DEVICE abi::u64 arrival_ns() const { return port_.record->arrival_ns; }
  RINGLANE_DEVICE unsigned header_bytes() const { return port_.record->header_bytes; }
  /// Aligned to 8 bytes.
  RINGLANE_DEVICE const unsigned char* header() const {
    return reinterpret_cast<const unsigned char*>(mask() + port_.record->mask_words);
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr abi::Order kReply = abi::Order::relaxed;  // A fence takes a trip over PCIe.
#else
  static constexpr abi::Order kReply = abi::Order::release;
#endif

  RINGLANE_DEVICE const abi::u64* mask() const {
    return reinterpret_cast<const abi::u64*>(port_.record + 1);
  }

  abi::PagePort port_;
};

}  // namespace ringlane::stream

// Stages that the device submits: once it knows whether they are to run and with what, which the
// host can decide by the same code, or for many pages at a time.
#pragma once

#include <ringlane/device/atomic.hpp>
#include <ringlane/device/stream_abi.hpp>

// NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC compiles this.
namespace ringlane::stream::detail {

using abi::u32;
using abi::u64;

/// The threads of checksum_small.
inline constexpr u32 kSmallBlock = 128;

/// A stage's first four parameters.
struct StageHead {
  const void* page;
  u64 bytes;
  u64 sequence;
  void* out;
};

struct Gate {
  abi::PageRecord* record;
  const abi::PageNote* note;  // Another process may write it at any moment.
  u64 max_bytes;
  u64 count;       // Pages with sequence numbers from here on are past the end of the run.
  u64 reads_page;  // The stage's input is the page itself, so the note gives its size.
};

inline constexpr u32 kTailWords = (abi::kPayloadBytes - sizeof(StageHead)) / sizeof(u64);

/// A stage, for the device to submit.
struct Submission {
  StageHead head;
  u64 tail[kTailWords];
  u32 grid[3];
  u32 block[3];
  u32 shared_bytes;
};

/// One page of a batch.
struct alignas(16) BatchEntry {
  u32 slot;
  u32 bytes;
  u64 sequence;
};

/// Pages for one stage, whose Submission is that of slot 0.
struct Batch {
  const BatchEntry* entries;  // A ring in host memory.
  u32 first;
  u32 mask;
  // What each slot adds to the arguments.
  u32 page_stride;
  u32 out_stride;
  u32 tail_strides[kTailWords];
};

/// Returns whether the stage is to run, and completes `head` if so.
RINGLANE_DEVICE bool pass(const Gate& gate, StageHead& head) {
  using abi::Order;
  // Relaxed: the task has acquired them. Each is read once, so what is checked is what is used.
  const u64 bytes = abi::load<Order::relaxed>(&gate.note->bytes);
  const u64 sequence = abi::load<Order::relaxed>(&gate.note->sequence);
  const u64 rejected = abi::load<Order::relaxed>(&gate.record->rejected);
  const u64 refused = abi::load<Order::relaxed>(&gate.record->refused);
  if (bytes > gate.max_bytes || sequence >= gate.count) {
    abi::store<Order::relaxed>(&gate.record->refused, 1);
    return false;
  }
  head.bytes = gate.reads_page != 0 ? bytes : head.bytes;
  head.sequence = sequence;
  return (rejected | refused) == 0;
}

}  // namespace ringlane::stream::detail
// NOLINTEND(modernize-avoid-c-arrays)

// The bytes that a stream's pipeline and its stages exchange. NVRTC compiles this file. Stored
// binaries hold these layouts, so they never change.
#pragma once

#include <ringlane/device/abi.hpp>

namespace ringlane::abi {

/// What a producer says of a page that it publishes.
struct alignas(32) PageNote {
  u64 bytes;
  u64 sequence;
  u64 published_ns;  // CLOCK_MONOTONIC.
  u64 reserved;
};

/// A page on its way through the stages. In pinned host memory, followed by the words of the mask
/// of missing packets, and then by the frame's first header.
struct alignas(64) PageRecord {
  // The host writes these.
  PageNote note;
  u64 frame_id;
  u64 arrival_ns;
  u32 mask_words;
  u32 header_bytes;
  u64 acquisition;

  // The device writes these, and the host clears them after the page's last task.
  alignas(64) u64 rejected;  // By which stage, counted from 1.
  u64 reserved;
  u64 reply;
  u64 replied_ns;  // By the device's clock. Not 0 if there was a reply.
};
static_assert(sizeof(PageRecord) == 128);

/// A sum over a grid's blocks. In device memory, and all zeros between stages.
struct GridSum {
  u64 total;
  u64 arrivals;
};

// PagePort::flags.
inline constexpr u16 kIncomplete = 1;
inline constexpr u16 kWantsReplies = 2;
inline constexpr u16 kNarrowReply = 4;  // The word has 32 bits.

struct PagePort {
  PageRecord* record;
  GridSum* grid_sum;
  void* reply_word;  // Or null.
  u16 flags;
  u16 stage;
  u16 first_block;  // Of the stage's grid, if this task is only a piece of it.
  u16 blocks;       // In the whole grid then, and otherwise 0.
};
static_assert(sizeof(PagePort) == 32);

}  // namespace ringlane::abi

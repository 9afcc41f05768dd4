// The quick way for a tile to go from one block to others.
//
// A counter takes three trips to the L2 cache: the release, the poll, and the read of the tile. On
// a wire each word has half data and half stamp, so the poll is the read, and nothing is released.
#pragma once

#include "tile.cuh"

namespace ringlane::linalg {

/// Carries one tile, strip by strip, from each thread of a block to the same thread of others. Each
/// use needs a new stamp, and must follow the last use's reads.
class Wire {
 public:
  /// A thread's share of a strip.
  struct alignas(16) Entries {
    Real at[abi::kWireEntries];
  };
  static constexpr int kWords = sizeof(Entries) / sizeof(unsigned);
  /// Those, or stale ones, as they lie on the wire.
  struct Parcel {
    Counter words[kWords];
  };

  __device__ Wire(Counter* words, unsigned stamp) : words_(words + threadIdx.x), stamp_(stamp) {}

  __device__ void send(int strip, const Entries& entries) const {
    unsigned halves[kWords];
    memcpy(halves, &entries, sizeof entries);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      word(strip, i) = Counter{stamp_} << 32 | halves[i];
    }
  }

  /// Starts reading a strip, which may not be there yet.
  __device__ Parcel peek(int strip) const {
    Parcel parcel;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      parcel.words[i] = word(strip, i);
    }
    return parcel;
  }

  /// Waits for a strip, given what a peek at it found.
  __device__ Entries receive(int strip, Parcel parcel) const {
    for (int polls = 0; !is_fresh(parcel); ++polls) {
      if (polls == kMaxPolls) {
        __trap();
      }
      parcel = peek(strip);
    }
    unsigned halves[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      halves[i] = static_cast<unsigned>(parcel.words[i]);
    }
    Entries entries;
    memcpy(&entries, halves, sizeof entries);
    return entries;
  }

 private:
  __device__ volatile Counter& word(int strip, int i) const {
    return words_[(strip * kWords + i) * abi::kTileThreads];
  }

  __device__ bool is_fresh(const Parcel& parcel) const {
    unsigned stale = 0;
#pragma unroll
    for (const Counter word : parcel.words) {
      stale |= static_cast<unsigned>(word >> 32) ^ stamp_;
    }
    return stale == 0;
  }

  Counter* words_;
  unsigned stamp_;
};

}  // namespace ringlane::linalg

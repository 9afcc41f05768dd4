// The low-latency way for data to go from one block to others, like NCCL's LL protocol.
//
// A counter takes three trips to the L2 cache: the release, the poll, and the read of the data. In
// a channel each word is half data and half stamp, so the poll is the read, and nothing is
// released.
#pragma once

#include "instructions.cuh"

namespace ringlane::linalg {

/// One thread's end of a channel, with numbered slots for a Payload each. The words of kWidth
/// threads are interleaved. Each use of a slot needs a new stamp, and must follow the last use's
/// reads.
template <class Payload, int kWidth>
class Channel {
 public:
  static constexpr int kWords = sizeof(Payload) / sizeof(unsigned);

  /// What a slot held when it was read. It may be stale.
  struct Words {
    Counter at[kWords];
  };

  __device__ Channel(Counter* words, int thread, unsigned stamp)
      : words_(words + thread), stamp_(stamp) {}

  __device__ void send(int slot, const Payload& payload) const {
    unsigned halves[kWords];
    memcpy(halves, &payload, sizeof payload);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      store_relaxed(word(slot, i), Counter{stamp_} << 32 | halves[i]);
    }
  }

  /// Starts reading a slot, which may not have been sent yet.
  __device__ Words peek(int slot) const {
    Words words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words.at[i] = load_relaxed(word(slot, i));
    }
    return words;
  }

  /// Waits for a slot, given what a peek at it found.
  __device__ Payload receive(int slot, Words words) const {
    spin_until([&] {
      if (is_fresh(words)) {
        return true;
      }
      words = peek(slot);
      return false;
    });
    unsigned halves[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      halves[i] = static_cast<unsigned>(words.at[i]);
    }
    Payload payload;
    memcpy(&payload, halves, sizeof payload);
    return payload;
  }

  __device__ Payload receive(int slot) const { return receive(slot, peek(slot)); }

 private:
  /// Relaxed accesses suffice, as each word carries its own stamp.
  __device__ Counter* word(int slot, int i) const { return &words_[(slot * kWords + i) * kWidth]; }

  __device__ bool is_fresh(const Words& words) const {
    unsigned stale = 0;
#pragma unroll
    for (const Counter word : words.at) {
      stale |= static_cast<unsigned>(word >> 32) ^ stamp_;
    }
    return stale == 0;
  }

  Counter* words_;
  unsigned stamp_;
};

}  // namespace ringlane::linalg

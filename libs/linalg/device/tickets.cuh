// How the blocks of one launch share out its work and wait for each other.
//
// Work is handed out by ticket, and a piece depends only on earlier tickets, which running blocks
// already hold. No block waits for one that has not started, so any number of blocks, down to one,
// finishes the job.
//
// The counters start as zeros. The upper half of every word is a stamp, and each launch uses
// higher stamps than those before it. So launches of any kind and size can follow each other on the
// same counters, and nothing has to be reset in between.
#pragma once

#include "abi.hpp"
#include "instructions.cuh"

namespace ringlane::linalg {

class Tickets {
 public:
  /// How a block's first threads pass on what they read.
  struct Shared {
    Counter tickets[2];  // Used in turn, so that two draws need no barrier between them.
    int progress[2];
  };

  /// counters[0] is the next ticket. The launch has `count` pieces of work, and uses the `stamps`
  /// after its own for channels.
  __device__ Tickets(Counter* counters, long long counter_words, unsigned count, unsigned stamps,
                     Shared& shared)
      : counters_(counters),
        shared_(shared),
        counter_words_(counter_words),
        count_(count),
        stamps_(stamps) {}

  /// Takes the next piece for the whole block. Returns false if there is none.
  __device__ bool draw() {
    turn_ ^= 1;
    if (stamp_ >= kLastStamp) {
      __threadfence();  // This block's writes must precede the zeros of end_launch().
      __syncthreads();
    }
    if (threadIdx.x == 0) {
      shared_.tickets[turn_] =
          atomicAdd(counters_, Counter{1});  // Relaxed: it must only be unique.
    }
    __syncthreads();
    index_ = static_cast<unsigned>(shared_.tickets[turn_]);
    stamp_ = static_cast<unsigned>(shared_.tickets[turn_] >> 32);
    // Every block draws one too many, so the last ticket shows that all others have finished.
    if (index_ == count_ + gridDim.x - 1) {
      end_launch();
    }
    return index_ < count_;
  }

  __device__ unsigned index() const { return index_; }
  __device__ unsigned stamp() const { return stamp_; }

  /// The launch's own counter of that number. Channels may follow the last.
  __device__ Counter* counter(long long number) const {
    return counters_ + (1 + number) * abi::kCounterWords;
  }

  /// One thread calls it, after a barrier with those that stored what `progress` counts.
  __device__ void publish(Counter* counter, int progress) const {
    store_release(counter, base() + progress);
  }

  /// One thread waits for `progress` or more, and returns what it saw.
  __device__ int poll(const Counter* counter, int progress) const {
    Counter seen;
    // Pairs with the release in publish(), so the data that `seen` counts is visible.
    spin_until([&] { return (seen = load_acquire(counter)) >= base() + progress; });
    return static_cast<int>(seen);
  }

  /// The block waits for the counters of threads 0 and 1, and gets the lower value. It must pass a
  /// barrier between two waits.
  __device__ int await(const Counter* counter, int progress) const {
    if (threadIdx.x < 2) {
      shared_.progress[threadIdx.x] = poll(counter, progress);
    }
    __syncthreads();
    return min(shared_.progress[0], shared_.progress[1]);
  }

 private:
  /// From here on, the stamps start again before they overflow.
  static constexpr unsigned kLastStamp = 1U << 31;

  __device__ Counter base() const { return Counter{stamp_} << 32; }

  __device__ void end_launch() const {
    if (stamp_ >= kLastStamp) {
      __threadfence();
#pragma unroll 1
      for (long long word = threadIdx.x; word < counter_words_; word += blockDim.x) {
        counters_[word] = 0;
      }
    } else if (threadIdx.x == 0) {
      counters_[0] = Counter{stamp_ + stamps_ + 1} << 32;
    }
  }

  Counter* counters_;
  Shared& shared_;
  long long counter_words_;
  unsigned count_;
  unsigned stamps_;
  unsigned turn_ = 0;
  unsigned index_ = 0;
  unsigned stamp_ = 0;
};

}  // namespace ringlane::linalg

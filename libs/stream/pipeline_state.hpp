#pragma once

#include <atomic>
#include <bit>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <ringlane/stream/pipeline.hpp>
#include <thread>
#include <vector>

#include "stream/chain.hpp"
#include "stream/external_source.hpp"
#include "stream/replies.hpp"
#include "stream/ring_reader.hpp"
#include "stream/sinks/outputs.hpp"
#include "stream/warnings.hpp"

namespace ringlane::stream::detail {

using abi::u32;
using abi::u64;

/// Page numbers, from one thread to another. It has room for every page, so it is never full.
class PageList {
 public:
  void resize(std::size_t pages) { entries_.resize(std::bit_ceil(pages)); }

  void push(u32 page) {
    entries_[next_ & (entries_.size() - 1)] = page;
    tail_.store(++next_, std::memory_order_release);  // Pairs with pop().
  }

  std::optional<u32> pop() {
    if (head_ == known_tail_) {
      known_tail_ = tail_.load(std::memory_order_acquire);
      if (head_ == known_tail_) {
        return std::nullopt;
      }
    }
    return entries_[head_++ & (entries_.size() - 1)];
  }

  [[nodiscard]] u64 pushed() const { return tail_.load(); }

 private:
  alignas(64) std::vector<u32> entries_;
  alignas(64) std::atomic<u64> tail_{0};
  alignas(64) u64 next_ = 0;  // The pushing side's copy of tail_, whose line the other side takes.
  alignas(64) u64 head_ = 0;
  u64 known_tail_ = 0;
};

/// Producers publish by submitting a page's stages themselves, and an ExternalFeed does so for a
/// producer outside the process. The *delivery* thread only delivers what has ended, and is on no
/// page's path to its stages.
class PipelineState {
 public:
  PipelineState(const Device& device, Options options);
  ~PipelineState();

  // pipeline.cpp

  Producer& producer();
  void stop() noexcept { stopping_.store(true); }
  void stop_as_failed();
  void cancel(bool keep_outputs);
  bool wait(Timeout timeout);
  void set_constants(std::size_t stage, const std::vector<Constant>& constants);
  Statistics statistics();

 private:
  friend class stream::Producer;
  friend class ExternalFeed;

  /// What the host keeps of the page in a slot. A page of our own ring has the slot of its index.
  struct alignas(64) PageState {
    [[no_unique_address]] Chain::Progress progress;  // The flags go in its padding.
    bool incomplete = false;
    bool claimed = false;
    u64 packets = 1;
  };
  static_assert(sizeof(PageState) == 64, "Two threads pass it to and fro, and prefetch one line.");

  // pipeline.cpp

  void choose_ring();
  void make_slots();
  void open_sinks();
  bool sinks_give_up();
  void start_threads();
  void pin_thread(std::size_t turn) const;
  void run_source(std::size_t index);
  /// Notes the first failure, and stops the sources.
  void fail(std::exception_ptr error);

  // producer.cpp

  void skip_sequences(u64 pages);

  // These need submit_lock_.
  void check_claimed(const Page& page) const;
  void submit(const PageInput& input);
  void submit_batch();
  void start(const PageInput& input);
  /// For Overflow::newest: submits the page if no other is on its way, or else lets it wait.
  void submit_newest(const PageInput& input);

  // delivery.cpp

  void run_delivery();
  void deliver_pages();
  void submit_waiting();
  void close_outputs();
  bool input_has_ended();
  /// Until the task has ended, or the pipeline is abandoned.
  void await(const Task& task) const;
  void deliver(std::size_t slot);

  // external_feed.cpp

  void feed_external();

  // Fixed once the threads run.
  Device device_;
  Options options_;
  Warnings warnings_{options_.on_warning};
  Producer producer_{*this};
  std::shared_ptr<ExternalSource> external_;
  std::optional<RingReader> reader_;
  std::optional<Plan> plan_;
  std::optional<PageMemory> memory_;
  std::optional<Chain> chain_;
  std::optional<Replier> replier_;
  std::vector<PageState> page_states_;
  std::optional<Outputs> outputs_;

  alignas(64) std::atomic<bool> stopping_{false};
  std::atomic<bool> closed_{false};  // Nothing more is published.
  std::atomic<bool> abandoned_{
      false};  // The delivery thread is to leave without waiting for tasks.
  std::atomic<std::size_t> running_sources_{0};
  std::atomic<std::size_t> pinned_threads_{0};

  // The producers' side.
  alignas(64) SpinLock submit_lock_;
  u64 next_sequence_ = 0;
  std::vector<u32> released_;
  std::vector<PageInput> batch_;      // Published, but not yet submitted.
  bool busy_ = false;                 // Under Overflow::newest, a page is on its way,
  std::optional<PageInput> waiting_;  // and this one is next.
  std::atomic<u64> offered_{0};
  std::atomic<u64> passed_over_{0};  // Of those offered.
  std::atomic<u64> missing_{0};
  std::array<std::atomic<u64>, kDrops.size()> drops_{};
  alignas(64) std::atomic<bool> has_batch_{false};  // For the delivery thread, which finishes it.
  PageList published_;
  PageList freed_;

  // The delivery thread's side.
  alignas(64) std::mutex mutex_;
  Statistics totals_;  // But for what the producers count.
  std::exception_ptr failure_;
  std::optional<bool> keeps_outputs_;  // By default, unless there is a failure.
  bool ended_ = false;
  std::int64_t sinks_deadline_ns_ = 0;
  std::condition_variable end_;

  std::vector<std::thread> threads_;
};

}  // namespace ringlane::stream::detail

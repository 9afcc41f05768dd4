#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <vector>

#include "stream/chain.hpp"
#include "stream/packet_counts.hpp"
#include "stream/page_list.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {

/// Takes each slot round: free, claimed, published, and free again once it has been delivered. The
/// thread that publishes a page submits its stages itself. Thread-safe, except where noted.
class Publisher {
 public:
  /// What the host keeps of the page in a slot. A page of our own ring has the slot of its index.
  struct alignas(64) Slot {
    [[no_unique_address]] Chain::Progress progress;  // The flags go in its padding.
    bool incomplete = false;
    bool claimed = false;
    std::uint64_t packets = 1;
  };
  static_assert(sizeof(Slot) == 64, "Two threads pass it to and fro, and prefetch one line.");

  /// The references must outlive it. If publish() cannot submit a page's stages, it calls `fail`
  /// before finish() can return. Throws as Chain does.
  Publisher(const Device& device, const Options& options, const Plan& plan, PageMemory& memory,
            PacketCounts& counts, std::function<void(std::exception_ptr)> fail);

  [[nodiscard]] std::size_t slots() const { return slots_.size(); }
  [[nodiscard]] std::uint64_t published_pages() const { return published_.pushed(); }
  [[nodiscard]] bool is_closed() const { return closed_.load(); }
  void set_constants(std::size_t stage, const std::vector<Constant>& constants);

  // As in Producer.

  std::optional<Page> try_claim();
  void settle(const Page& page, std::size_t bytes);
  void publish(const Page& page, std::size_t bytes, const PageInfo& info);
  void release(const Page& page);
  void skip_sequences(std::uint64_t pages);

  // For the one thread that follows a ring outside the process.

  std::optional<std::uint32_t> try_take_slot() { return freed_.pop(); }
  /// Returns the page's last task.
  Task publish_in_place(const PageInput& input);

  // For the delivery thread.

  /// The slot is that thread's until it calls give_back().
  std::optional<std::uint32_t> next_published() { return published_.pop(); }
  [[nodiscard]] const Slot& slot(std::size_t index) const { return slots_[index]; }
  void give_back(std::uint32_t slot);
  /// Says how many pages await delivery. With few, a batch is not left to fill.
  void note_pending(std::size_t pages);
  /// Submits the pages that were published, and takes no more.
  void finish();
  /// Takes no more pages.
  void close() { closed_.store(true); }
  /// Of each slot.
  std::vector<Task> last_tasks();

 private:
  // These need `lock_`.
  void check_claimed(const Page& page) const;
  void submit(const PageInput& input);
  /// For Overflow::newest: submits the page if no other is on its way, or else lets it wait.
  void submit_newest(const PageInput& input);
  void submit_batch();
  void start(const PageInput& input);

  const Options& options_;
  PageMemory& memory_;
  PacketCounts& counts_;
  std::function<void(std::exception_ptr)> fail_;
  Chain chain_;
  alignas(64) std::vector<Slot> slots_;
  std::atomic<bool> closed_{false};

  alignas(64) SpinLock lock_;  // Guards the chain, and the fields down to `waiting_`.
  std::uint64_t next_sequence_ = 0;
  std::vector<std::uint32_t> released_;
  std::vector<PageInput> batch_;      // Published, but not yet submitted.
  bool busy_ = false;                 // Under Overflow::newest, a page is on its way,
  std::optional<PageInput> waiting_;  // and this one is next.

  alignas(64) std::atomic<bool> has_batch_{false};  // For the delivery thread, which finishes it.
  PageList published_;
  PageList freed_;
};

}  // namespace ringlane::stream::detail

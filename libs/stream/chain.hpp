// A pipeline's stages, with their memory and their queues.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <ringlane/stream/pipeline.hpp>
#include <vector>

#include "stream/device/gate.hpp"
#include "stream/output_guards.hpp"

namespace ringlane::stream::detail {

/// A stage's own parameters come after this many.
inline constexpr std::size_t kHeadParameters = 4;

/// Turns a page into tasks. Each page on its way has a *slot*, which holds its record and its
/// stages' outputs. One thread at a time may submit, while another reads slots whose tasks ended.
///
/// With Capabilities::shared_addresses a stage's arguments are packed ahead, as addresses. Without,
/// they are *views* of buffers, and the host does what the device cannot: see chain_views.cpp.
class Chain {
 public:
  struct Shape {
    PageShape page;
    std::size_t slots;
    bool armed;  // Others fill the ring. Pages are submitted before they exist, and end in order.
  };

  /// A page to run the stages on.
  struct Input {
    std::size_t slot = 0;
    std::size_t bytes = 0;
    u64 sequence = 0;
    bool incomplete = false;

    // Only if armed.
    const std::byte* page = nullptr;  // As kernels see it.
    const Condition* arrival = nullptr;
    /// If not null, it has the real size and sequence number, once `arrival` holds.
    const abi::PageNote* note = nullptr;
  };

  /// How far the page in a slot has come.
  struct Progress {
    Task last;              // It ends after all the page's other tasks.
    u32 queue = 0;          // That they all take.
    u32 settled_bytes = 0;  // What can be done with these has been submitted.
    std::int64_t settled_ns = 0;
  };

  /// Throws Error if a stage does not suit.
  Chain(const Device& device, const Options& options, const Shape& shape);

  /// If armed: the memory that Input::page points into, and the word that gives pages back. That
  /// is 8 bytes at `word_offset_bytes` of `words`.
  void attach(const Buffer& ring, const Buffer& words, std::size_t word_offset_bytes);

  /// Does what can be done with the first `bytes` of a page that is not published yet.
  void settle(std::size_t slot, std::size_t bytes, Progress& progress);
  /// Undoes that, and waits until the page is no longer read.
  void forget(std::size_t slot, Progress& progress) const;
  /// Returns the task that waits for Input::arrival, if any.
  Task submit(const Input& input, Progress& progress);
  /// After the slot's stages, copies `note` to its record and writes `receipt` to the word.
  void hand_back(std::size_t slot, const abi::PageNote* note, u64 receipt, Progress& progress);

  // Under a backlog, the pages of a lone independent stage go to the device many at a time, and it
  // submits their tasks itself.

  /// How many pages a batch should have now. 0 if each is to be submitted by itself.
  [[nodiscard]] std::size_t batch_pages() const { return has_backlog() ? batch_pages_ : 0; }
  /// Pages must be delivered in the order in which they were added.
  void add_to_batch(const Input& input);
  /// For the last `pages` that were added.
  [[nodiscard]] Task submit_batch(std::size_t pages);

  void set_constants(std::size_t stage, const std::vector<Constant>& constants);
  /// Whether constants have been replaced since the slot's page was submitted.
  [[nodiscard]] bool is_stale(std::size_t slot) const { return slot_revisions_[slot] != revision_; }

  /// Any thread may call it.
  void note_pending(std::size_t pages) {
    // Relaxed: it is a hint. It is written only when it changes, since every page reads it.
    if (const bool now = pages > backlog_pages_; now != has_backlog()) {
      backlog_.store(now, std::memory_order_relaxed);
    }
  }

  [[nodiscard]] bool has_backlog() const { return backlog_.load(std::memory_order_relaxed); }

  /// Where a producer of this process writes the slot's page.
  [[nodiscard]] std::byte* page(std::size_t slot) const {
    return pages_.host + slot * pages_.stride;
  }
  [[nodiscard]] abi::PageRecord& record(std::size_t slot) const {
    return *reinterpret_cast<abi::PageRecord*>(records_.host + slot * records_.stride);
  }

  /// Fills in what the stages made of the page. It stays valid until the next call, or recycle().
  void describe(std::size_t slot, Result& result);
  /// Readies the slot for another page.
  void recycle(std::size_t slot) const;

  [[nodiscard]] OutputGuards& guards() { return guards_; }

 private:
  static constexpr std::size_t kMaxStages = 64;

  /// The same amount of memory for each slot.
  struct Slots {
    Buffer buffer{};
    std::byte* device = nullptr;
    std::byte* host = nullptr;  // Null for device memory.
    std::size_t stride = 0;
    std::size_t bytes = 0;  // In use, of each stride.

    [[nodiscard]] std::byte* on_device(std::size_t slot) const { return device + slot * stride; }
    [[nodiscard]] Buffer view(std::size_t slot) const { return buffer.view(slot * stride, stride); }
  };

  /// A kernel's arguments, in cache lines of their own, since the delivery thread must not lose its
  /// own.
  class Packed {
   public:
    explicit Packed(std::size_t size = 0) : lines_(size / sizeof(Line) + 1), size_(size) {}
    [[nodiscard]] std::byte* data() { return lines_.front().bytes.data(); }
    [[nodiscard]] const std::byte* data() const { return lines_.front().bytes.data(); }
    [[nodiscard]] std::size_t size() const { return size_; }

   private:
    struct alignas(64) Line {
      std::array<std::byte, 64> bytes;
    };
    std::vector<Line> lines_;
    std::size_t size_;
  };

  enum class Guard : std::uint8_t { device, host };

  struct Step {
    Stage stage;
    std::optional<std::size_t> input{};  // The step whose output it reads, if not the page.
    std::optional<std::size_t> port_offset{};
    bool may_be_skipped = false;  // An earlier step can reject the page.
    Guard guard = Guard::host;    // Who decides, when that cannot be known at submission.
    bool in_pieces = false;
    Slots out{};
    Packed bytes = Packed();            // The arguments. Their head is rewritten for each page.
    std::vector<Argument> arguments{};  // These refer to `bytes`.
    Task previous{};                    // For the page before, which may be in another queue.
    u32 previous_queue = 0;

    [[nodiscard]] std::size_t blocks() const { return stage.launch.grid.x; }
  };

  /// The constants of all stages, which the slots that use them keep alive.
  struct Revision {
    u64 number = 0;
    std::vector<std::vector<Constant>> constants{};
  };

  class ViewCall;

  // chain.cpp

  static Argument argument_of(const Constant& constant);
  static std::vector<Argument> arguments_in(const Packed& bytes, const Kernel& kernel);
  void add_step(const Stage& stage);
  [[nodiscard]] bool splits(const Step& step) const;
  void bind(Step& step, const std::vector<Constant>& constants) const;
  [[nodiscard]] Stage copy_stage(std::size_t bytes);
  void place_outputs(Memory results, bool copies_page);
  void place_ring(std::optional<Memory> memory);
  void make_queues(const Options& options);
  void make_batch_queues();
  [[nodiscard]] Slots allocate(std::size_t bytes, std::size_t alignment, Memory memory) const;
  [[nodiscard]] std::size_t alignment_in(Memory memory, std::size_t alignment) const;
  [[nodiscard]] static Slots slots_in(Buffer buffer, std::size_t stride, std::size_t bytes);

  // chain_submit.cpp

  /// Returns how much of the work on the page's settled bytes still stands.
  std::size_t resume(std::size_t slot, bool as_expected, Progress& progress);
  [[nodiscard]] bool is_worth_a_piece(std::size_t bytes, Progress& progress) const;
  void fetch(std::size_t slot, std::size_t end_bytes, Progress& progress) const;
  void clear(const Slots& slots, std::size_t slot, Progress& progress) const;
  [[nodiscard]] std::size_t blocks_within(const Step& step, std::size_t page_bytes) const;
  void prepare(Step& step, const Input& input, std::size_t first_block) const;
  [[nodiscard]] static Submission submission_of(const Step& step);
  [[nodiscard]] Task submit_whole(Step& step, const Input& input, u32 queue) const;
  [[nodiscard]] Task submit_guarded(const Step& step, const Input& input, const Queue& queue,
                                    const TaskOptions& options) const;
  [[nodiscard]] Gate gate_of(const Step& step, const Input& input) const;

  // chain_views.cpp

  Task submit_views(const Input& input, Progress& progress);
  [[nodiscard]] Buffer input_of(const Step& step, const Input& input) const;
  [[nodiscard]] Task submit_reply(std::size_t slot, const Queue& queue) const;
  void hand_back_views(std::size_t slot, const abi::PageNote* note, u64 receipt,
                       Progress& progress);

  Device device_;
  bool by_views_;
  Shape shape_;
  u64 count_;
  std::size_t stages_;
  Kernel copy_;
  Kernel clear_;
  Kernel gate_;
  Kernel fan_out_;
  Kernel hand_back_;
  Buffer reply_word_;
  Buffer ring_;
  Buffer receipt_words_;
  std::size_t receipt_offset_bytes_ = 0;
  abi::PagePort port_{};     // What all slots share.
  bool hears_back_ = false;  // Stages may write to the record.

  std::vector<Step> steps_;
  std::optional<std::size_t> last_output_;
  std::optional<std::size_t> page_copy_;  // The step that gives Result::page, if armed.
  OutputGuards guards_;
  Slots pages_;
  Slots fetched_;  // The pages again, if stages read them from device memory.
  Slots records_;
  Slots grid_sums_;
  bool starts_early_ = false;  // settle() has something to do.
  std::vector<Queue> queues_;
  std::size_t backlog_pages_ = 1;  // More pending pages are a backlog, and a turn is this many.
  std::atomic<bool> backlog_{false};
  std::size_t batch_pages_ = 0;
  Buffer batch_memory_;
  std::span<BatchEntry> batch_entries_;
  std::vector<Queue> batch_queues_;
  std::shared_ptr<const Queue> side_queue_;  // For stages that the host lets through.

  std::shared_ptr<const Revision> revision_;
  std::vector<std::shared_ptr<const Revision>> slot_revisions_;

  // The delivery thread writes this for each page, and the producer the rest.
  alignas(64) std::array<std::span<const std::byte>, kMaxStages> observations_{};
  alignas(64) u32 turn_ = 0;    // The queue that pages take now,
  std::size_t turn_pages_ = 0;  // and how many have.
  u32 batched_pages_ = 0;
  std::size_t batches_ = 0;
};

}  // namespace ringlane::stream::detail

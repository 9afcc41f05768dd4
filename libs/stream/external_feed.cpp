// The source's thread, for a ring that another process or a board fills.
#include <algorithm>
#include <deque>

#include "stream/pipeline_state.hpp"

namespace ringlane::stream::detail {

/// Watches the marker, publishes each page where it lies, and gives it back once its tasks have
/// ended. So the producer does not wait for a result's delivery while there are free slots.
///
/// The marker and the notes are in host memory. A core reads them in a tenth of the time that a GPU
/// takes, and can check them before any stage runs.
class ExternalFeed {
 public:
  explicit ExternalFeed(PipelineState& pipeline)
      : pipeline_(pipeline),
        publisher_(*pipeline.publisher_),
        source_(*pipeline.external_),
        reader_(*pipeline.reader_),
        count_(pipeline.options_.count) {}

  void run() {
    try {
      source_.start();
      follow();
    } catch (...) {
      pipeline_.fail(std::current_exception());  // What it published before is still good.
    }
    source_.halt();
    for (Backoff backoff(Awaited::input); !in_use_.empty() && !is_abandoned(); backoff.pause()) {
      give_back_pages();
    }
    reader_.flush();
  }

 private:
  void follow() {
    std::optional<std::uint64_t> last;  // How many pages were published when the producer stopped.
    for (Backoff backoff(Awaited::input); next_sequence_ < count_ && !is_abandoned();) {
      const std::uint64_t published = last ? *last : reader_.poll();
      const bool has_taken = taken_ < published && try_take();
      if (give_back_pages() || has_taken) {
        backoff = Backoff(Awaited::input);
      } else if (taken_ == last) {
        return skip_to(taken_ + source_.dropped());
      } else {
        backoff.pause();
      }
      if (!last && (pipeline_.stopping_.load() || (backoff.has_ticked() && has_ended()))) {
        source_.halt();
        last = reader_.poll();
      }
    }
  }

  [[nodiscard]] bool is_abandoned() const {
    return publisher_.is_closed() || pipeline_.abandoned_.load();
  }

  bool has_ended() {
    try {
      return source_.ended();
    } catch (const Error&) {
      pipeline_.fail(std::current_exception());  // Its last pages are still to be taken.
      return true;
    }
  }

  /// Publishes the next page, unless it lies past Options::count. Returns false if no slot is free.
  bool try_take() {
    const std::optional<std::uint32_t> slot = publisher_.try_take_slot();
    if (!slot) {
      return false;
    }
    const abi::PageNote note = reader_.note_of(taken_);
    check(note);
    skip_to(note.sequence);
    if (next_sequence_ < count_) {
      pipeline_.memory_->record(*slot).note = note;
      in_use_.push_back(publisher_.publish_in_place({.slot = *slot,
                                                     .data = reader_.place_of(taken_),
                                                     .bytes = note.bytes,
                                                     .sequence = note.sequence}));
      ++next_sequence_;
      ++taken_;
    }
    return true;
  }

  /// Returns whether there were any.
  bool give_back_pages() {
    const std::size_t before = in_use_.size();
    for (; !in_use_.empty() && in_use_.front().done(); in_use_.pop_front()) {
      reader_.give_back();
    }
    return in_use_.size() != before;
  }

  void check(const abi::PageNote& note) const {
    const std::size_t page_bytes = pipeline_.options_.shape.page_bytes;
    if (note.bytes > page_bytes) {
      refuse("{}: the producer gave page {} a length of {} bytes, but a page holds {}",
             source_.name(), taken_, note.bytes, page_bytes);
    }
    constexpr std::uint64_t kMaxSequence = std::uint64_t{1} << 63U;
    if (note.sequence < next_sequence_ || note.sequence > kMaxSequence) {
      refuse(
          "{}: the producer gave page {} the sequence number {}, where {} or a little more was due",
          source_.name(), taken_, note.sequence, next_sequence_);
    }
  }

  /// Counts the sequence numbers before this one that had no page.
  void skip_to(std::uint64_t sequence) {
    sequence = std::min(sequence, count_);
    if (sequence > next_sequence_) {
      pipeline_.counts_.drop(Drop::ring_full, sequence - next_sequence_);
      next_sequence_ = sequence;
    }
  }

  PipelineState& pipeline_;
  Publisher& publisher_;
  ExternalSource& source_;
  RingReader& reader_;
  std::uint64_t count_;
  std::uint64_t taken_ = 0;
  std::uint64_t next_sequence_ = 0;
  std::deque<Task> in_use_;  // The last task of each page that was taken and not given back.
};

void PipelineState::feed_external() { ExternalFeed(*this).run(); }

}  // namespace ringlane::stream::detail

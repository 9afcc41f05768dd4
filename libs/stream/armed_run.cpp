// The delivery thread's work for a ring that others fill: keeping tasks waiting ahead of the
// marker.
#include <algorithm>
#include <deque>

#include "stream/pipeline_state.hpp"

namespace ringlane::stream::detail {

/// Pages are numbered from 0 as they are published. They are armed on the bet that they are
/// *steady*: full, and with no drop before them, so that their stages' arguments are known ahead.
/// After the first that is not, a gate on the device reads each page's note and submits its stages.
class ArmedRun {
 public:
  explicit ArmedRun(PipelineState& pipeline)
      : pipeline_(pipeline),
        source_(*pipeline.external_),
        ring_(pipeline.ring_),
        chain_(*pipeline.chain_),
        count_(pipeline.options_.count),
        page_bytes_(pipeline.options_.shape.page_bytes),
        marker_(ring_.bus_marker ? *ring_.bus_marker : pipeline.device_.watch(ring_.marker)),
        steady_marker_(ring_.steady.size_bytes() == 0 ? marker_
                                                      : pipeline.device_.watch(ring_.steady)),
        awaiting_(pipeline.page_states_.size()) {}

  void run() {
    try {
      top_up();
      source_.start();
      follow();
    } catch (...) {
      pipeline_.fail(std::current_exception());
    }
    source_.halt();
    disarm();
  }

 private:
  /// Arming again delays a page that comes meanwhile, so it waits for a pause this long.
  static constexpr std::int64_t kPauseNs = 10'000'000;
  static constexpr u64 kNever = ~u64{0};

  [[nodiscard]] std::size_t slot_of(u64 page) const { return page % awaiting_.size(); }
  [[nodiscard]] Chain::Progress& progress_of(u64 page) const {
    return pipeline_.page_states_[slot_of(page)].progress;
  }

  void follow() {
    u64 last = kNever;  // How many pages were published when the run began to end.
    std::int64_t news_ns = monotonic_ns();
    for (PollBackoff backoff; next_sequence_ < count_ && !pipeline_.abandoned_.load();) {
      const bool done = progress_of(taken_).last.done();
      if (last == kNever && (pipeline_.stopping_.load() || !done) && is_over()) {
        source_.halt();
        last = read_markers();
      }
      const u64 published = read_markers();
      if (taken_ >= last) {
        skip_to(taken_ + source_.dropped());
        return;
      }
      if (done) {
        news_ns = take();
        top_up();
        backoff.reset();
        continue;
      }
      if (published == taken_ && backoff.is_idle() && monotonic_ns() - news_ns > kPauseNs) {
        news_ns = monotonic_ns();
        renew_constants();
      }
      backoff.pause();
    }
  }

  bool is_over() {
    try {
      return pipeline_.stopping_.load() || source_.ended();
    } catch (const Error&) {
      pipeline_.fail(std::current_exception());  // What it published before is still good.
      return true;
    }
  }

  /// Returns how many pages are published, and notes when they were first seen.
  u64 read_markers() {
    // The steady marker is raised first, and read second: if it lags, it has stopped.
    const u64 marked = marker_.value();
    const u64 steady = steady_marker_.value();
    const u64 published = std::max(marked, steady);
    if (published > armed_ + ring_.count || published < published_) {
      refuse("{}: the producer's marker is {}, which cannot be after {} pages of a ring of {}",
             source_.name(), published, published_, ring_.count);
    }
    published_ = published;
    if (const u64 waiting = std::min(published, armed_) - taken_; waiting > seen_ns_.size()) {
      seen_ns_.resize(waiting, monotonic_ns());
    }
    if (steady < marked && first_gated_ == kNever) {
      disarm();
      first_gated_ = armed_;
      top_up();
    }
    return published;
  }

  void top_up() {
    for (; armed_ < std::min(taken_ + awaiting_.size(), count_); ++armed_) {
      arm(armed_);
    }
  }

  void arm(u64 page) {
    const std::size_t place = page % ring_.count;
    const std::size_t slot = slot_of(page);
    const auto* notes = static_cast<const abi::PageNote*>(ring_.notes.data());
    const abi::PageNote* note = notes == nullptr ? nullptr : notes + place;
    const bool gated = page >= first_gated_;
    const Condition arrival = (gated ? marker_ : steady_marker_).at_least(page + 1);
    const Chain::Input input{
        .slot = slot,
        .bytes = page_bytes_,
        .sequence = page,
        .page = static_cast<const std::byte*>(ring_.pages.data()) + place * ring_.stride,
        .arrival = &arrival,
        .note = gated ? note : nullptr};
    chain_.record(slot).note = {page_bytes_, page, 0, 0};
    const std::scoped_lock lock(pipeline_.submit_lock_);
    awaiting_[slot] = chain_.submit(input, progress_of(page));
    chain_.hand_back(slot, note, source_.receipt_for(page), progress_of(page));
  }

  /// Takes back the pages that have not started. The queue is ordered, so one cancellation takes
  /// all that come after it, until a wait has thrown it.
  void disarm() {
    u64 page = taken_;
    while (page < armed_ && !awaiting_[slot_of(page)].cancel()) {
      ++page;
    }
    if (page != armed_) {
      try {
        awaiting_[slot_of(page)].wait();
      } catch (const Error&) {
        armed_ = page;
      }
    }
  }

  void renew_constants() {
    std::unique_lock lock(pipeline_.submit_lock_);
    if (chain_.is_stale(slot_of(taken_))) {
      lock.unlock();
      disarm();
      top_up();
    }
  }

  /// Delivers the next page, whose tasks have ended, unless it lies past Options::count. Returns
  /// when it was seen.
  std::int64_t take() {
    const u64 page = taken_;
    progress_of(page).last.wait();
    if (seen_ns_.empty()) {
      refuse("{}: the producer took page {} back after publishing it", source_.name(), page);
    }
    const std::int64_t seen_ns = seen_ns_.front();
    seen_ns_.pop_front();
    ++taken_;
    abi::PageRecord& record = chain_.record(slot_of(page));
    abi::PageNote& note = record.note;
    check(note, page);
    skip_to(note.sequence);
    if (next_sequence_ == count_) {
      return seen_ns;
    }
    const bool steady = note.bytes == page_bytes_ && note.sequence == page;
    if (record.refused != 0 || (page < first_gated_ && !steady)) {
      refuse("{}: the producer changed page {} after publishing it, or wrongly called it steady",
             source_.name(), page);
    }
    if (note.published_ns == 0 || note.published_ns > static_cast<u64>(monotonic_ns())) {
      note.published_ns = seen_ns;
    }
    ++next_sequence_;
    pipeline_.deliver(slot_of(page), {});
    return seen_ns;
  }

  void check(const abi::PageNote& note, u64 page) const {
    if (note.bytes > page_bytes_) {
      refuse("{}: the producer gave page {} a length of {} bytes, but a page holds {}",
             source_.name(), page, note.bytes, page_bytes_);
    }
    constexpr u64 kMaxSequence = u64{1} << 63U;
    if (note.sequence < next_sequence_ || note.sequence > kMaxSequence) {
      refuse(
          "{}: the producer gave page {} the sequence number {}, where {} or a little more was due",
          source_.name(), page, note.sequence, next_sequence_);
    }
  }

  /// Counts the sequence numbers before this one that had no page.
  void skip_to(u64 sequence) {
    sequence = std::min(sequence, count_);
    if (sequence > next_sequence_) {
      pipeline_.drops_[static_cast<std::size_t>(Drop::ring_full)] += sequence - next_sequence_;
      next_sequence_ = sequence;
    }
  }

  PipelineState& pipeline_;
  ExternalSource& source_;
  const ExternalSource::Ring& ring_;
  Chain& chain_;
  u64 count_;
  std::size_t page_bytes_;
  Signal marker_;
  Signal steady_marker_;
  std::vector<Task> awaiting_;  // For each slot, the task that waits for its page.

  u64 published_ = 0;
  u64 taken_ = 0;
  u64 armed_ = 0;
  u64 first_gated_ = kNever;
  u64 next_sequence_ = 0;
  std::deque<std::int64_t> seen_ns_;  // From page taken_ on. Not every producer gives a time.
};

void PipelineState::deliver_armed() { ArmedRun(*this).run(); }

}  // namespace ringlane::stream::detail

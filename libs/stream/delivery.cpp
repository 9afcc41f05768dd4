// The pipeline's own thread: it delivers results.
#include <algorithm>
#include <deque>

#include "stream/pipeline_state.hpp"

namespace ringlane::stream::detail {

namespace {

/// Asking after a task takes cache lines from the producer, so a long backlog is asked after less.
void pause_for(Backoff& backoff, std::size_t pending_pages) {
  constexpr std::size_t kFewPages = 4;
  constexpr std::size_t kMaxTicks = 8;
  backoff.pause();
  for (std::size_t ticks = std::min(pending_pages / kFewPages, kMaxTicks); ticks != 0;) {
    backoff.pause();
    ticks -= backoff.has_ticked() ? 1 : 0;
  }
}

}  // namespace

void PipelineState::run_delivery() {
  try {
    pin_thread(0);
    deliver_pages();
  } catch (...) {
    fail(std::current_exception());
  }
  closed_.store(true);
  // A source may touch what its caller owns, so the pipeline has not ended until they all have.
  for (Backoff backoff(Awaited::thread); running_sources_.load() != 0;) {
    backoff.pause();
  }
  // After a failure, stages may still be using the caller's memory, too.
  std::unique_lock submitting(submit_lock_);
  std::vector<Task> tasks;
  tasks.reserve(page_states_.size());
  for (const PageState& page_state : page_states_) {
    tasks.push_back(page_state.progress.last);
  }
  submitting.unlock();
  for (const Task& task : tasks) {
    await(task);
    if (!task.done()) {
      task.on_completion([mappings = external_](const std::exception_ptr&) {});
    }
  }
  if (external_) {
    external_->close();
  }
  close_outputs();
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  end_.notify_all();
}

void PipelineState::close_outputs() {
  std::unique_lock lock(mutex_);
  const bool went_well = !failure_ && !abandoned_.load();
  lock.unlock();
  try {
    if (went_well) {
      memory_->guards().check_all(warnings_);
    }
  } catch (...) {
    fail(std::current_exception());
  }
  lock.lock();
  const bool keeps = keeps_outputs_.value_or(!failure_);
  lock.unlock();
  if (const std::exception_ptr error = outputs_->close(!keeps)) {
    fail(error);
  }
}

void PipelineState::submit_waiting() {
  const std::scoped_lock lock(submit_lock_);
  busy_ = waiting_.has_value();
  if (const std::optional<PageInput> next = std::exchange(waiting_, std::nullopt)) {
    submit(*next);
  }
}

void PipelineState::await(const Task& task) const {
  for (Backoff backoff(Awaited::input); !task.done() && !abandoned_.load();) {
    backoff.pause();
  }
}

void PipelineState::deliver(std::size_t slot) {
  const std::int64_t ended_ns = now_ns();
  const PageState& page_state = page_states_[slot];
  const abi::PageRecord& record = memory_->record(slot);
  const auto published_ns = static_cast<std::int64_t>(record.note.published_ns);
  const auto* mask = reinterpret_cast<const u64*>(&record + 1);
  Result result{.sequence = record.note.sequence,
                .bytes = record.note.bytes,
                .info = {.frame_id = record.frame_id,
                         .arrival_ns = external_ ? published_ns
                                                 : static_cast<std::int64_t>(record.arrival_ns),
                         .packets = page_state.packets,
                         .header = {reinterpret_cast<const std::byte*>(mask + record.mask_words),
                                    record.header_bytes},
                         .missing = {mask, record.mask_words},
                         .acquisition = record.acquisition},
                .page = external_ ? std::span<std::byte>()
                                  : memory_->pages().on_host(slot).first(record.note.bytes),
                .revision = page_state.progress.revision,
                .latency = std::chrono::nanoseconds(ended_ns - published_ns)};
  memory_->describe(slot, result);
  std::chrono::nanoseconds to_reply = result.latency;
  if (result.reply) {
    const std::int64_t replied_ns = replier_->finish(result.sequence, record, ended_ns);
    to_reply = std::chrono::nanoseconds(replied_ns - published_ns);
  }
  if (options_.on_result) {
    options_.on_result(result);
  }
  outputs_->write(result);
  memory_->guards().note_page(slot, warnings_);
  memory_->recycle(slot);

  const std::scoped_lock lock(mutex_);
  totals_.completed += page_state.packets;
  totals_.pages += 1;
  totals_.bytes += result.bytes;
  totals_.incomplete_pages += page_state.incomplete ? 1 : 0;
  totals_.rejected_pages += result.rejected ? 1 : 0;
  totals_.latency.add(result.latency);
  if (result.reply) {
    totals_.reply_latency.add(to_reply);
  }
  totals_.missed_deadlines += options_.deadline && to_reply > *options_.deadline ? 1 : 0;
}

/// Once it is true, nothing more is published.
bool PipelineState::input_has_ended() {
  const auto all_counted = [&] {
    const Statistics now = statistics();
    return now.completed + now.total_dropped() + passed_over_.load() == options_.count;
  };
  const bool ended = options_.sources.empty()
                         ? stopping_.load() || (offered_.load() == options_.count && all_counted())
                         : running_sources_.load() == 0;
  if (ended) {
    const std::scoped_lock lock(submit_lock_);
    submit_batch();
    closed_.store(true);
  }
  return ended;
}

void PipelineState::deliver_pages() {
  constexpr std::size_t kAhead = 8;
  const auto finish = [&](u32 page) {
    __builtin_prefetch(&memory_->record(page));
    const Task& task = page_states_[page].progress.last;
    if (!task.done()) {
      return false;
    }
    task.wait();
    deliver(page);
    freed_.push(page);
    if (options_.overflow == Overflow::newest) {
      submit_waiting();
    }
    return true;
  };
  std::deque<u32> pending;
  bool closed = false;
  for (Backoff backoff(Awaited::input); !abandoned_.load();) {
    // Each look takes a cache line from the producer, so it waits while there is other work.
    if (pending.empty() || backoff.has_ticked()) {
      while (const std::optional<u32> page = published_.pop()) {
        pending.push_back(*page);
      }
      chain_->queues().note_pending(pending.size());
      if (!chain_->queues().has_backlog() && has_batch_.load()) {
        const std::scoped_lock lock(submit_lock_);
        submit_batch();
      }
    }
    const std::size_t before = pending.size();
    while (!pending.empty() && finish(pending.front())) {
      pending.pop_front();
      if (pending.size() > kAhead) {
        __builtin_prefetch(&page_states_[pending[kAhead]]);
        __builtin_prefetch(&memory_->record(pending[kAhead]));
      }
    }
    if (!options_.in_order) {
      std::erase_if(pending, finish);
    }
    if (pending.size() != before) {
      backoff = Backoff(Awaited::input);
    } else if (before == 0 && closed) {
      return;
    } else {
      closed = before == 0 && backoff.has_ticked() && input_has_ended();
      pause_for(backoff, pending.size());
    }
  }
}

}  // namespace ringlane::stream::detail

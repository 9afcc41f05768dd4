#include "stream/delivery.hpp"

#include <algorithm>
#include <deque>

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

void Delivery::deliver(std::size_t slot) {
  const std::int64_t ended_ns = now_ns();
  const Publisher::Slot& page = parts_.publisher.slot(slot);
  const abi::PageRecord& record = parts_.memory.record(slot);
  const auto published_ns = static_cast<std::int64_t>(record.note.published_ns);
  const auto* mask = reinterpret_cast<const std::uint64_t*>(&record + 1);
  Result result{
      .sequence = record.note.sequence,
      .bytes = record.note.bytes,
      .info = {.frame_id = record.frame_id,
               .arrival_ns =
                   parts_.is_external ? published_ns : static_cast<std::int64_t>(record.arrival_ns),
               .packets = page.packets,
               .header = {reinterpret_cast<const std::byte*>(mask + record.mask_words),
                          record.header_bytes},
               .missing = {mask, record.mask_words},
               .acquisition = record.acquisition},
      .page = parts_.is_external ? std::span<std::byte>()
                                 : parts_.memory.pages().on_host(slot).first(record.note.bytes),
      .revision = page.progress.revision,
      .latency = std::chrono::nanoseconds(ended_ns - published_ns)};
  parts_.memory.describe(slot, result);
  std::chrono::nanoseconds to_reply = result.latency;
  if (result.reply) {
    const std::int64_t replied_ns = parts_.replier->finish(result.sequence, record, ended_ns);
    to_reply = std::chrono::nanoseconds(replied_ns - published_ns);
  }
  if (parts_.options.on_result) {
    parts_.options.on_result(result);
  }
  parts_.outputs.write(result);
  parts_.memory.guards().note_page(slot, parts_.warnings);
  parts_.memory.recycle(slot);

  const std::scoped_lock lock(mutex_);
  totals_.completed += page.packets;
  totals_.pages += 1;
  totals_.bytes += result.bytes;
  totals_.incomplete_pages += page.incomplete ? 1 : 0;
  totals_.rejected_pages += result.rejected ? 1 : 0;
  totals_.latency.add(result.latency);
  if (result.reply) {
    totals_.reply_latency.add(to_reply);
  }
  totals_.missed_deadlines +=
      parts_.options.deadline && to_reply > *parts_.options.deadline ? 1 : 0;
}

bool Delivery::try_deliver(std::uint32_t slot) {
  __builtin_prefetch(&parts_.memory.record(slot));
  const Task& task = parts_.publisher.slot(slot).progress.last;
  if (!task.done()) {
    return false;
  }
  task.wait();
  deliver(slot);
  parts_.publisher.give_back(slot);
  return true;
}

void Delivery::run(const std::function<bool()>& input_has_ended,
                   const std::atomic<bool>& abandoned) {
  constexpr std::size_t kAhead = 8;
  std::deque<std::uint32_t> pending;
  bool closed = false;
  for (Backoff backoff(Awaited::input); !abandoned.load();) {
    // Each look takes a cache line from the producer, so it waits while there is other work.
    if (pending.empty() || backoff.has_ticked()) {
      while (const std::optional<std::uint32_t> slot = parts_.publisher.next_published()) {
        pending.push_back(*slot);
      }
      parts_.publisher.note_pending(pending.size());
    }
    const std::size_t before = pending.size();
    while (!pending.empty() && try_deliver(pending.front())) {
      pending.pop_front();
      if (pending.size() > kAhead) {
        __builtin_prefetch(&parts_.publisher.slot(pending[kAhead]));
        __builtin_prefetch(&parts_.memory.record(pending[kAhead]));
      }
    }
    if (!parts_.options.in_order) {
      std::erase_if(pending, [this](std::uint32_t slot) { return try_deliver(slot); });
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

Statistics Delivery::totals() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

}  // namespace ringlane::stream::detail

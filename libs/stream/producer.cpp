// How the threads of this process publish pages.
#include <algorithm>

#include "stream/pipeline_state.hpp"

namespace ringlane::stream {
namespace {

void check_fits(const PageShape& shape, std::size_t bytes, const PageInfo& info) {
  const std::size_t mask_words = divide_up(shape.packets_per_page, 64);
  if (bytes > shape.page_bytes || info.header.size() > shape.header_bytes ||
      info.missing.size() > mask_words) {
    detail::refuse(
        "stream: a page of {} bytes, with {} of header and {} words of mask, exceeds the "
        "PageShape's {}, {} and {}",
        bytes, info.header.size(), info.missing.size(), shape.page_bytes, shape.header_bytes,
        mask_words);
  }
}

}  // namespace

std::uint64_t Producer::offer(std::uint64_t packets) {
  std::uint64_t offered = state_.counts_.offered.load();
  std::uint64_t granted = 0;
  do {
    granted = std::min(packets, state_.options_.count - offered);
  } while (!state_.counts_.offered.compare_exchange_weak(offered, offered + granted));
  return granted;
}

std::optional<Page> Producer::try_claim() { return state_.publisher_->try_claim(); }

std::optional<Page> Producer::claim() {
  for (detail::Backoff backoff(detail::Awaited::input);;) {
    const std::optional<Page> page = try_claim();
    if (page || state_.options_.overflow == Overflow::drop || state_.publisher_->is_closed()) {
      return page;
    }
    // Right behind the delivery thread, it would take each cache line that thread is using.
    backoff.pause_until_tick();
  }
}

void Producer::settle(const Page& page, std::size_t bytes) {
  state_.publisher_->settle(page, bytes);
}

void Producer::publish(const Page& page, std::size_t bytes, const PageInfo& info) {
  check_fits(shape(), bytes, info);
  state_.publisher_->publish(page, bytes, info);
}

void Producer::release(const Page& page) { state_.publisher_->release(page); }

void Producer::drop(Drop cause, std::uint64_t packets, std::uint64_t pages) {
  state_.counts_.drop(cause, packets);
  state_.publisher_->skip_sequences(pages);
}

void Producer::pass_over(std::uint64_t packets, std::uint64_t pages) {
  state_.counts_.passed_over += packets;
  state_.publisher_->skip_sequences(pages);
}

void Producer::count_missing(std::int64_t packets) { state_.counts_.missing += packets; }

bool Producer::write(std::span<const std::byte> bytes, const PageInfo& info) {
  check_fits(shape(), 0, info);
  const std::uint64_t granted = offer(info.packets);
  if (granted == 0) {
    return false;
  }
  PageInfo counted = info;
  counted.packets = granted;
  if (bytes.size() > shape().page_bytes) {
    drop(Drop::too_large, granted);
    return false;
  }
  const std::optional<Page> page = claim();
  if (!page || state_.publisher_->is_closed()) {
    drop(state_.publisher_->is_closed() ? Drop::late : Drop::ring_full, granted);
    return false;
  }
  std::ranges::copy(bytes, page->bytes.begin());
  publish(*page, bytes.size(), counted);
  return true;
}

bool Producer::stopping() const {
  return state_.stopping_.load() || state_.counts_.offered.load() == state_.options_.count;
}

const PageShape& Producer::shape() const { return state_.options_.shape; }

std::size_t Producer::pages() const { return state_.publisher_->slots(); }

std::uint64_t Producer::count() const { return state_.options_.count; }

void Producer::pin_thread() { state_.pin_thread(state_.pinned_threads_++); }

}  // namespace ringlane::stream

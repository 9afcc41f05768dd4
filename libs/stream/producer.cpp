// How the threads of this process publish pages.
#include <algorithm>
#include <utility>

#include "stream/pipeline_state.hpp"

namespace ringlane::stream {
namespace detail {

void PipelineState::check_claimed(const Page& page) const {
  if (page.index >= page_states_.size() || !page_states_[page.index].claimed ||
      page.bytes.data() != memory_->pages().on_host(page.index).data()) {
    refuse("stream: page {} is not claimed; publish or release each claimed page once", page.index);
  }
}

void PipelineState::skip_sequences(u64 pages) {
  if (pages != 0) {
    const std::scoped_lock lock(submit_lock_);
    next_sequence_ += pages;
  }
}

void PipelineState::submit(const PageInput& input) {
  const std::size_t batch_pages = chain_->batch_pages();
  if (!batch_.empty() && (batch_pages == 0 || input.slot != batch_.back().slot + 1)) {
    submit_batch();
  }
  if (batch_pages == 0) {
    return start(input);
  }
  if (batch_.empty()) {
    has_batch_.store(true);
  }
  batch_.push_back(input);
  if (batch_.size() == batch_pages) {
    submit_batch();
  }
}

void PipelineState::submit_newest(const PageInput& input) {
  if (!std::exchange(busy_, true)) {
    submit(input);
  } else if (const std::optional<PageInput> older = std::exchange(waiting_, input)) {
    drops_[static_cast<std::size_t>(Drop::ring_full)] += page_states_[older->slot].packets;
    released_.push_back(older->slot);
  }
}

void PipelineState::submit_batch() {
  if (batch_.empty()) {
    return;
  }
  // Whatever is thrown, no page is submitted twice.
  std::vector<PageInput> pages = std::exchange(batch_, {});
  has_batch_.store(false);
  if (pages.size() > 1) {
    chain_->fetch_batch(pages);
  }
  for (const PageInput& page : pages) {
    start(page);
  }
}

void PipelineState::start(const PageInput& input) {
  chain_->submit(input, page_states_[input.slot].progress);
  published_.push(input.slot);
}

}  // namespace detail

namespace {

void check_fits(const PageShape& shape, std::size_t bytes, const PageInfo& info) {
  const std::size_t mask_words = round_up(shape.packets_per_page, 64) / 64;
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
  std::uint64_t offered = state_.offered_.load();
  std::uint64_t granted = 0;
  do {
    granted = std::min(packets, state_.options_.count - offered);
  } while (!state_.offered_.compare_exchange_weak(offered, offered + granted));
  return granted;
}

std::optional<Page> Producer::try_claim() {
  const std::scoped_lock lock(state_.submit_lock_);
  std::optional<std::uint32_t> index;
  if (state_.released_.empty()) {
    index = state_.freed_.pop();
  } else {
    index = state_.released_.back();
    state_.released_.pop_back();
  }
  if (!index) {
    return std::nullopt;
  }
  state_.page_states_[*index].claimed = true;
  // Pages mostly come round in turn, and the delivery thread had these lines last.
  constexpr std::size_t kAhead = 8;
  const std::size_t later =
      *index + kAhead < pages() ? *index + kAhead : (*index + kAhead) % pages();
  detail::prefetch_to_write(&state_.page_states_[later]);
  detail::prefetch_to_write(&state_.memory_->record(later));
  detail::prefetch_to_write(&state_.memory_->record(*index));
  return Page{state_.memory_->pages().on_host(*index), *index};
}

std::optional<Page> Producer::claim() {
  for (detail::Backoff backoff(detail::Awaited::input);;) {
    const std::optional<Page> page = try_claim();
    if (page || state_.options_.overflow == Overflow::drop || state_.closed_.load()) {
      return page;
    }
    // Right behind the delivery thread, it would take each cache line that thread is using.
    backoff.pause_until_tick();
  }
}

void Producer::settle(const Page& page, std::size_t bytes) {
  const std::scoped_lock lock(state_.submit_lock_);
  state_.check_claimed(page);
  if (!state_.closed_.load() && state_.options_.overflow != Overflow::newest) {
    state_.chain_->settle(page.index, bytes, state_.page_states_[page.index].progress);
  }
}

void Producer::publish(const Page& page, std::size_t bytes, const PageInfo& info) {
  const auto time_ns = static_cast<std::uint64_t>(detail::now_ns());
  check_fits(shape(), bytes, info);
  const std::scoped_lock lock(state_.submit_lock_);
  state_.check_claimed(page);
  state_.page_states_[page.index].claimed = false;
  if (state_.closed_.load()) {
    state_.drops_[static_cast<std::size_t>(Drop::late)] += info.packets;
    return;
  }

  detail::PipelineState::PageState& page_state = state_.page_states_[page.index];
  page_state.packets = info.packets;
  page_state.incomplete = std::ranges::any_of(info.missing, [](auto word) { return word != 0; });
  const std::uint64_t sequence = state_.next_sequence_++;
  abi::PageRecord& record = state_.memory_->record(page.index);
  record.note = {.bytes = bytes, .sequence = sequence, .published_ns = time_ns, .reserved = 0};
  record.frame_id = info.frame_id;
  record.acquisition = info.acquisition;
  record.arrival_ns = info.arrival_ns != 0 ? info.arrival_ns : time_ns;
  record.mask_words = info.missing.size();
  record.header_bytes = info.header.size();
  std::byte* const mask = reinterpret_cast<std::byte*>(&record + 1);
  std::ranges::copy(info.header, std::ranges::copy(std::as_bytes(info.missing), mask).out);

  const detail::PageInput input{.slot = page.index,
                                .data = {&state_.memory_->pages(), page.index},
                                .bytes = bytes,
                                .sequence = sequence,
                                .incomplete = page_state.incomplete};
  try {
    state_.options_.overflow == Overflow::newest ? state_.submit_newest(input)
                                                 : state_.submit(input);
  } catch (...) {
    state_.fail(std::current_exception());
    throw;
  }
}

void Producer::release(const Page& page) {
  const std::scoped_lock lock(state_.submit_lock_);
  state_.check_claimed(page);
  state_.chain_->forget(page.index, state_.page_states_[page.index].progress);
  state_.page_states_[page.index].claimed = false;
  state_.released_.push_back(page.index);
}

void Producer::drop(Drop cause, std::uint64_t packets, std::uint64_t pages) {
  state_.drops_.at(static_cast<std::size_t>(cause)) += packets;
  state_.skip_sequences(pages);
}

void Producer::pass_over(std::uint64_t packets, std::uint64_t pages) {
  state_.passed_over_ += packets;
  state_.skip_sequences(pages);
}

void Producer::count_missing(std::int64_t packets) { state_.missing_ += packets; }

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
  if (!page || state_.closed_.load()) {
    drop(state_.closed_.load() ? Drop::late : Drop::ring_full, granted);
    return false;
  }
  std::ranges::copy(bytes, page->bytes.begin());
  publish(*page, bytes.size(), counted);
  return true;
}

bool Producer::stopping() const {
  return state_.stopping_.load() || state_.offered_.load() == state_.options_.count;
}

const PageShape& Producer::shape() const { return state_.options_.shape; }

std::size_t Producer::pages() const { return state_.page_states_.size(); }

std::uint64_t Producer::count() const { return state_.options_.count; }

void Producer::pin_thread() { state_.pin_thread(state_.pinned_threads_++); }

}  // namespace ringlane::stream

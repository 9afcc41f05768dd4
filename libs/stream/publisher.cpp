#include "stream/publisher.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace ringlane::stream::detail {

Publisher::Publisher(const Device& device, const Options& options, const Plan& plan,
                     PageMemory& memory, PacketCounts& counts,
                     std::function<void(std::exception_ptr)> fail)
    : options_(options),
      memory_(memory),
      counts_(counts),
      fail_(std::move(fail)),
      chain_(device, options, plan, memory),
      slots_(memory.slots()),
      published_(slots()),
      freed_(slots()) {
  for (std::uint32_t slot = 0; slot < slots(); ++slot) {
    freed_.push(slot);
  }
}

void Publisher::set_constants(std::size_t stage, const std::vector<Constant>& constants) {
  const std::scoped_lock lock(lock_);
  submit_batch();
  chain_.set_constants(stage, constants);
}

std::optional<Page> Publisher::try_claim() {
  const std::scoped_lock lock(lock_);
  std::optional<std::uint32_t> index;
  if (released_.empty()) {
    index = freed_.pop();
  } else {
    index = released_.back();
    released_.pop_back();
  }
  if (!index) {
    return std::nullopt;
  }
  slots_[*index].claimed = true;
  // Pages mostly come round in turn, and the delivery thread had these lines last.
  constexpr std::size_t kAhead = 8;
  const std::size_t later =
      *index + kAhead < slots() ? *index + kAhead : (*index + kAhead) % slots();
  prefetch_to_write(&slots_[later]);
  prefetch_to_write(&memory_.record(later));
  prefetch_to_write(&memory_.record(*index));
  return Page{memory_.pages().on_host(*index), *index};
}

void Publisher::settle(const Page& page, std::size_t bytes) {
  const std::scoped_lock lock(lock_);
  check_claimed(page);
  if (!closed_.load() && options_.overflow != Overflow::newest) {
    chain_.settle(page.index, bytes, slots_[page.index].progress);
  }
}

void Publisher::publish(const Page& page, std::size_t bytes, const PageInfo& info) {
  const auto time_ns = static_cast<std::uint64_t>(now_ns());
  const std::scoped_lock lock(lock_);
  check_claimed(page);
  slots_[page.index].claimed = false;
  if (closed_.load()) {
    counts_.drop(Drop::late, info.packets);
    return;
  }

  Slot& slot = slots_[page.index];
  slot.packets = info.packets;
  slot.incomplete = std::ranges::any_of(info.missing, [](auto word) { return word != 0; });
  const std::uint64_t sequence = next_sequence_++;
  abi::PageRecord& record = memory_.record(page.index);
  record.note = {.bytes = bytes, .sequence = sequence, .published_ns = time_ns, .reserved = 0};
  record.frame_id = info.frame_id;
  record.acquisition = info.acquisition;
  record.arrival_ns = info.arrival_ns != 0 ? info.arrival_ns : time_ns;
  record.mask_words = info.missing.size();
  record.header_bytes = info.header.size();
  std::byte* const mask = reinterpret_cast<std::byte*>(&record + 1);
  std::ranges::copy(info.header, std::ranges::copy(std::as_bytes(info.missing), mask).out);

  const PageInput input{.slot = page.index,
                        .data = {&memory_.pages(), page.index},
                        .bytes = bytes,
                        .sequence = sequence,
                        .incomplete = slot.incomplete};
  try {
    options_.overflow == Overflow::newest ? submit_newest(input) : submit(input);
  } catch (...) {
    fail_(std::current_exception());
    throw;
  }
}

void Publisher::release(const Page& page) {
  const std::scoped_lock lock(lock_);
  check_claimed(page);
  chain_.forget(page.index, slots_[page.index].progress);
  slots_[page.index].claimed = false;
  released_.push_back(page.index);
}

void Publisher::skip_sequences(std::uint64_t pages) {
  if (pages != 0) {
    const std::scoped_lock lock(lock_);
    next_sequence_ += pages;
  }
}

Task Publisher::publish_in_place(const PageInput& input) {
  const std::scoped_lock lock(lock_);
  submit(input);
  return slots_[input.slot].progress.last;
}

void Publisher::give_back(std::uint32_t slot) {
  freed_.push(slot);
  if (options_.overflow == Overflow::newest) {
    const std::scoped_lock lock(lock_);
    busy_ = waiting_.has_value();
    if (const std::optional<PageInput> next = std::exchange(waiting_, std::nullopt)) {
      submit(*next);
    }
  }
}

void Publisher::note_pending(std::size_t pages) {
  chain_.queues().note_pending(pages);
  if (!chain_.queues().has_backlog() && has_batch_.load()) {
    const std::scoped_lock lock(lock_);
    submit_batch();
  }
}

void Publisher::finish() {
  const std::scoped_lock lock(lock_);
  submit_batch();
  closed_.store(true);
}

std::vector<Task> Publisher::last_tasks() {
  const std::scoped_lock lock(lock_);
  std::vector<Task> tasks;
  tasks.reserve(slots());
  for (const Slot& slot : slots_) {
    tasks.push_back(slot.progress.last);
  }
  return tasks;
}

void Publisher::check_claimed(const Page& page) const {
  if (page.index >= slots_.size() || !slots_[page.index].claimed ||
      page.bytes.data() != memory_.pages().on_host(page.index).data()) {
    refuse("stream: page {} is not claimed; publish or release each claimed page once", page.index);
  }
}

void Publisher::submit(const PageInput& input) {
  const std::size_t batch_pages = chain_.batch_pages();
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

void Publisher::submit_newest(const PageInput& input) {
  if (!std::exchange(busy_, true)) {
    submit(input);
  } else if (const std::optional<PageInput> older = std::exchange(waiting_, input)) {
    counts_.drop(Drop::ring_full, slots_[older->slot].packets);
    released_.push_back(older->slot);
  }
}

void Publisher::submit_batch() {
  if (batch_.empty()) {
    return;
  }
  // Whatever is thrown, no page is submitted twice.
  std::vector<PageInput> pages = std::exchange(batch_, {});
  has_batch_.store(false);
  if (pages.size() > 1) {
    chain_.fetch_batch(pages);
  }
  for (const PageInput& page : pages) {
    start(page);
  }
}

void Publisher::start(const PageInput& input) {
  chain_.submit(input, slots_[input.slot].progress);
  published_.push(input.slot);
}

}  // namespace ringlane::stream::detail

#include "stream/emulator.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/thread.hpp"
#include "stream/external_source.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr std::int64_t kTickNs = 4;
constexpr std::chrono::milliseconds kMinResetPause{10};
constexpr std::chrono::microseconds kMinWritePause{100};
constexpr std::size_t kMaxPacketBytes = 256;
// Either turns on 64-bit addresses: the engine's list of registers has the first, and ipe.c writes
// the second.
constexpr uint32_t kWideAddressFlags = 0x80000 | 0x8000;

}  // namespace

Emulator::Emulator(const Device& device, Setup setup)
    : device_(device),
      setup_(std::move(setup)),
      queue_(device.make_queue({.name = "emulator", .non_blocking = true})) {}

void Emulator::check_pause(std::size_t offset) {
  const std::size_t reset = setup_.registers.reset;
  const std::optional<std::size_t> last = std::exchange(last_written_, offset);
  const std::chrono::nanoseconds paused = std::exchange(since_write_, {});
  const std::chrono::microseconds needed =
      offset == reset || last == reset ? kMinResetPause : kMinWritePause;
  if (last && paused < needed) {
    refuse("emulator: the write to {:#x} came {} us after that to {:#x}, and the engine needs {}",
           offset, paused.count() / 1000, *last, needed.count());
  }
}

void Emulator::take_write(std::size_t offset, uint64_t value) {
  const Registers& at = setup_.registers;
  if (offset == at.run && value == 0) {
    thread_ = {};
  }
  check_pause(offset);
  if (offset == at.reset) {
    if (thread_.joinable()) {
      refuse("emulator: the engine was reset while it ran");
    }
    was_reset_ = std::exchange(in_reset_, value != 0) && value == 0;
    order_.clear();
  } else if (offset == at.free_page) {
    order_.push_back(value);
  } else if (offset == at.run && value != 0) {
    check_setup();
    staging_ =
        device_.allocate(std::max(page_words_ * sizeof(uint32_t), sizeof(uint64_t)), Memory::host);
    queued_pages_ = order_.size();
    setup_.bar.at<uint64_t>(at.free_page).store(0);
    thread_ = start_thread<std::jthread>("emulator", [this](const std::stop_token& stop) {
      try {
        run(stop);
      } catch (const Error&) {
        failure_ = std::current_exception();
      }
      finished_.store(true);
    });
  }
}

void Emulator::check_setup() {
  const Registers& at = setup_.registers;
  if (!was_reset_ || order_.empty()) {
    refuse("emulator: the engine was started without a reset, or with no free page");
  }
  const uint32_t packet = setup_.bar.at<uint32_t>(at.packet_words).load();
  const std::size_t packet_bytes = (packet & kPacketWordsMask) * sizeof(uint32_t);
  if (packet_bytes == 0 || packet_bytes > kMaxPacketBytes) {
    refuse("emulator: a packet of {} bytes is none that the engine sends over PCIe; use up to {}",
           packet_bytes, kMaxPacketBytes);
  }
  page_words_ = (packet & kPacketWordsMask) * setup_.bar.at<uint32_t>(at.page_packets).load();
  const auto check_address = [&](uint64_t address, std::size_t size_bytes, std::size_t alignment) {
    if ((packet & kWideAddressFlags) == 0 && address + size_bytes > uint64_t{1} << 32U) {
      refuse("emulator: {:#x} needs 64-bit addresses, which {:#x} in packet_words does not turn on",
             address, packet);
    }
    // A PCIe packet must not cross a multiple of 4 KiB.
    if (address % alignment != 0) {
      refuse("emulator: {:#x} is no multiple of {}, the size of a write to it", address, alignment);
    }
    static_cast<void>(resolve(address, size_bytes));
  };
  check_address(address_in(at.progress_address), sizeof(Progress), sizeof(Progress));
  check_address(address_in(at.marker_address), sizeof(uint64_t), sizeof(uint64_t));
  for (const uint64_t address : order_) {
    check_address(address, page_words_ * sizeof(uint32_t), packet_bytes);
  }
}

bool Emulator::finished() const {
  const bool finished = finished_.load();
  if (finished && failure_) {
    std::rethrow_exception(failure_);
  }
  return finished;
}

void Emulator::run(const std::stop_token& stop) {
  const auto ticks = setup_.bar.at<uint32_t>(setup_.registers.ticks);
  const std::int64_t start_ns = now_ns();
  for (Backoff backoff(Awaited::input);
       !stop.stop_requested() && filled_pages_ + lost_pages_ != setup_.count;) {
    const std::int64_t time_ns = now_ns() - start_ns;
    ticks.store(time_ns / kTickNs, std::memory_order_relaxed);
    const bool queued = take_free_pages();
    if (offer_page(time_ns) || queued) {
      backoff = Backoff(Awaited::input);
    } else {
      backoff.pause();
    }
  }
  report_progress(true);
}

bool Emulator::take_free_pages() {
  const auto free_page = setup_.bar.at<uint64_t>(setup_.registers.free_page);
  if (free_page.load(std::memory_order_relaxed) == 0) {  // The exchange does the ordering.
    return false;
  }
  const uint64_t address = free_page.exchange(0);
  while (queued_pages_ < filled_pages_ + order_.size()) {
    if (order_[queued_pages_++ % order_.size()] == address) {
      return true;
    }
  }
  refuse("emulator: the page at {:#x} was queued, but is not one that the engine has filled",
         address);
}

bool Emulator::offer_page(std::int64_t time_ns) {
  const bool paced = setup_.pages_per_second > 0;
  const auto now = static_cast<double>(time_ns);
  if (now < due_ns_) {
    return false;
  }
  if (filled_pages_ < queued_pages_) {
    fill(filled_pages_ % order_.size());
  } else if (paced && setup_.drops) {
    ++lost_pages_;
  } else {
    due_ns_ = now;  // An instrument that was held up does not make up for it.
    return false;
  }
  constexpr double kNsPerSecond = 1e9;
  due_ns_ += paced ? kNsPerSecond / setup_.pages_per_second : 0;
  return true;
}

void Emulator::fill(std::size_t place) {
  const uint64_t sequence = filled_pages_ + lost_pages_;
  const Buffer page = resolve(order_[place], page_words_ * sizeof(uint32_t));
  const bool direct = page.memory() == Memory::host;
  const std::span<uint32_t> target = (direct ? page : staging_).host_span<uint32_t>();
  std::iota(target.begin(), target.end(), static_cast<uint32_t>(sequence * page_words_));
  if (!direct) {
    copy_out(page);
  }
  setup_.notes[place] = {page.size_bytes(), sequence, static_cast<uint64_t>(now_ns()), 0};
  write_status(address_in(setup_.registers.marker_address), ++filled_pages_);
  const uint32_t period = setup_.bar.at<uint32_t>(setup_.registers.progress_pages).load();
  if (period != 0 && filled_pages_ % period == 0) {
    report_progress(setup_.pages_per_second > 0);
  }
}

void Emulator::report_progress(bool empty) const {
  const uint64_t address = address_in(setup_.registers.progress_address);
  write_status(address + offsetof(Progress, empty), uint32_t{empty});
  write_status(address + offsetof(Progress, last_page),
               filled_pages_ == 0 ? 0 : order_[(filled_pages_ - 1) % order_.size()]);
}

template <class Word>
void Emulator::write_status(uint64_t bus_address, Word value) const {
  const Buffer word = resolve(bus_address, sizeof value);
  if (word.memory() == Memory::host) {
    return write_word(word, value);
  }
  staging_.host_span<Word>().front() = value;
  copy_out(word);
}

// Buffer::upload would wait for the tasks that were given the ring, which a DMA engine does not.
void Emulator::copy_out(const Buffer& target) const {
  queue_.copy(target, staging_.view(0, target.size_bytes())).wait();
}

uint64_t Emulator::address_in(std::size_t address_register) const {
  return setup_.bar.at<uint64_t>(address_register).load();
}

Buffer Emulator::resolve(uint64_t bus_address, std::size_t size_bytes) const {
  for (const auto& [start, buffer] : setup_.windows) {
    const uint64_t offset = bus_address - start;
    if (offset < buffer.size_bytes() && size_bytes <= buffer.size_bytes() - offset) {
      return buffer.view(offset, size_bytes);
    }
  }
  refuse("emulator: it was told to write {} bytes at {:#x}, which is outside the ring", size_bytes,
         bus_address);
}

}  // namespace ringlane::stream::detail

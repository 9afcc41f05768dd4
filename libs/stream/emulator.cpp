#include "stream/emulator.hpp"

#include <algorithm>
#include <numeric>

#include "base/thread.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr std::int64_t kTickNs = 4;

}  // namespace

void write_words(const Buffer& target, std::span<const uint64_t> words) {
  if (target.memory() == Memory::device) {
    target.upload(words);
    return;
  }
  for (uint64_t* word = target.host_span<uint64_t>().data(); const uint64_t value : words) {
    std::atomic_ref(*word++).store(value, std::memory_order_release);
  }
}

Emulator::Emulator(Setup setup)
    : setup_(std::move(setup)),
      thread_(start_thread<std::jthread>("the emulator", [this](const std::stop_token& stop) {
        try {
          run(stop);
        } catch (const Error&) {
          failure_ = std::current_exception();
        }
        finished_.store(true);
      })) {}

void Emulator::power_off() {
  if (thread_.joinable()) {
    thread_.request_stop();
    thread_.join();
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
  const Bar& bar = setup_.bar;
  const Registers& registers = setup_.registers;
  const std::int64_t start_ns = monotonic_ns();
  bool has_run = false;
  for (Pacer pacer; !stop.stop_requested();) {
    const std::int64_t now_ns = monotonic_ns() - start_ns;
    bar.at<uint32_t>(registers.ticks).store(now_ns / kTickNs, std::memory_order_relaxed);
    if (bar.at<uint32_t>(registers.reset).load() != 0) {
      has_run = false;
      order_.clear();
      queued_pages_ = 0;
      progress_ = {};
      bar.at<uint64_t>(registers.free_page).store(0);
      bar.at<uint32_t>(registers.reset).store(0);
    }
    const bool running = bar.at<uint32_t>(registers.run).load() != 0;
    has_run |= running;
    if (running && progress_.filled_pages + progress_.lost_pages == setup_.count) {
      break;
    }
    if (!running) {
      due_ns_ = static_cast<double>(now_ns);
    }
    const bool queued = take_free_pages(has_run);
    if ((running && offer_page(now_ns)) || queued) {
      pacer.reset();
    } else {
      pacer.pause();
    }
  }
  if (has_run) {
    report_progress();
  }
}

bool Emulator::take_free_pages(bool order_is_known) {
  const auto free_page = setup_.bar.at<uint64_t>(setup_.registers.free_page);
  if (free_page.load(std::memory_order_relaxed) == 0) {  // The exchange does the ordering.
    return false;
  }
  const uint64_t address = free_page.exchange(0);
  if (!order_is_known) {
    order_.push_back(address);
    ++queued_pages_;
    return true;
  }
  while (queued_pages_ < progress_.filled_pages + order_.size()) {
    if (order_[queued_pages_++ % order_.size()] == address) {
      return true;
    }
  }
  refuse("emulator: the page at {:#x} was queued, but is not one that the engine has filled",
         address);
}

bool Emulator::offer_page(std::int64_t now_ns) {
  const bool paced = setup_.pages_per_second > 0;
  const auto now = static_cast<double>(now_ns);
  if (now < due_ns_) {
    return false;
  }
  if (progress_.filled_pages < queued_pages_) {
    fill(progress_.filled_pages % order_.size());
  } else if (paced && setup_.drops) {
    ++progress_.lost_pages;
  } else {
    due_ns_ = now;  // An instrument that was held up does not make up for it.
    return false;
  }
  constexpr double kNsPerSecond = 1e9;
  due_ns_ += paced ? kNsPerSecond / setup_.pages_per_second : 0;
  return true;
}

void Emulator::fill(std::size_t place) {
  const Bar& bar = setup_.bar;
  const Registers& registers = setup_.registers;
  const uint64_t words = uint64_t{bar.at<uint32_t>(registers.packet_words).load()} *
                         bar.at<uint32_t>(registers.page_packets).load();
  const uint64_t sequence = progress_.filled_pages + progress_.lost_pages;
  const Buffer page = resolve(order_[place], words * sizeof(uint32_t));
  const bool direct = page.memory() == Memory::host;
  staging_.resize(direct ? 0 : words);
  const std::span<uint32_t> target = direct ? page.host_span<uint32_t>() : std::span(staging_);
  std::iota(target.begin(), target.end(), static_cast<uint32_t>(sequence * words));
  if (!direct) {
    page.upload(target);
  }
  setup_.notes[place] = {page.size_bytes(), sequence, static_cast<uint64_t>(monotonic_ns()), 0};
  // Each pairs with the acquire of whoever waits for the page.
  if (setup_.steady != nullptr && progress_.lost_pages == 0) {
    std::atomic_ref(*setup_.steady).store(sequence + 1, std::memory_order_release);
  }
  write_at(registers.marker_address, {++progress_.filled_pages});
  const uint32_t period = bar.at<uint32_t>(registers.progress_pages).load();
  if (period != 0 && progress_.filled_pages % period == 0) {
    report_progress();
  }
}

void Emulator::report_progress() const {
  write_at(setup_.registers.progress_address, {progress_.filled_pages, progress_.lost_pages});
}

void Emulator::write_at(std::size_t address_register, std::initializer_list<uint64_t> words) const {
  const uint64_t address = setup_.bar.at<uint64_t>(address_register).load();
  write_words(resolve(address, words.size() * sizeof(uint64_t)), words);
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

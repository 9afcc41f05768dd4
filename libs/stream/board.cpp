#include "stream/board.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "stream/board_options.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr std::size_t kPlainBarBytes = std::size_t{64} << 10U;  // KIT's own go up to 0x9100.
/// A multiple of any host's page size, as a dma-buf must be.
constexpr std::size_t kRingAlignment = std::size_t{64} << 10U;
/// The marker has a cache line to itself, since it is polled.
constexpr std::size_t kProgressOffset = 128;
constexpr std::size_t kStatusBytes = 4096;
/// Ring::bus_marker has 32 bits, and a board may be a whole ring ahead of what was seen of it.
constexpr uint64_t kMaxBusPages = (uint64_t{1} << 32U) - 2 * kMaxPages;

struct OpenFile {
  OwnedDescriptor descriptor;
  std::size_t size_bytes;  // A device gives no size, so any is taken to fit.
  bool ordinary;
};

OpenFile open_file(const std::string& path) {
  OwnedDescriptor file(open(path.c_str(), O_RDWR | O_SYNC | O_CLOEXEC));
  struct stat status{};
  struct statfs system{};
  if (!file || fstat(file.get(), &status) != 0 || fstatfs(file.get(), &system) != 0) {
    refuse("cannot open {}: {}", path, std::generic_category().message(errno));
  }
  const bool sized = S_ISREG(status.st_mode);
  return {std::move(file), sized ? static_cast<std::size_t>(status.st_size) : ~std::size_t{0},
          sized && system.f_type != SYSFS_MAGIC};
}

}  // namespace

Board::Board(BoardOptions options) : options_(std::move(options)) {
  if (options_.path.empty()) {
    options_.emulation = options_.emulation.value_or(Emulation{});
    check_board_options(options_, kPlainBarBytes, name());
    return;
  }
  const OpenFile file = open_file(options_.path);
  if (options_.emulation && !file.ordinary) {
    refuse("{}: the emulator can stand only behind an ordinary file", name());
  }
  const std::size_t used_bytes = check_board_options(options_, file.size_bytes, name());
  if (!options_.emulation && !options_.bus_address && options_.bar_address == 0) {
    refuse("{}: a board must be told the ring's bus address; give one, or use the emulator",
           name());
  }
  bar_mapping_.emplace(file.descriptor, used_bytes, name());
}

std::string Board::name() const {
  return options_.path.empty() ? "emulator" : "pci:" + options_.path;
}

Board::Ring Board::attach(const Device& device, const Options& options) {
  if (registers_.size_bytes() != 0) {
    refuse("{}: it has fed a pipeline already; open it again", name());
  }
  if (bar_mapping_) {
    registers_ = bar_mapping_->wrap(device);
  } else {
    registers_ = device.allocate(kPlainBarBytes, Memory::host);
    registers_.fill(uint64_t{0});
  }
  bar_ = Bar(registers_.host_span<std::byte>().data());
  warnings_.emplace(options.on_warning);
  ring_.count = options.pages;
  ring_.stride = round_up(options_.page_bytes, kPageAlignment);
  ring_.receipt = registers_.view(options_.registers.free_page, sizeof(uint64_t));
  goes_on_bus(device, options) ? place_on_bus(device) : place_memory(device, options);
  if (options_.emulation) {
    make_emulator(device, options);
  }
  stop_engine();
  reset_engine();
  status_.fill(uint64_t{0});
  state_ = State::stopped;
  set_up_engine();
  return ring_;
}

bool Board::goes_on_bus(const Device& device, const Options& options) const {
  const bool may = options_.memory_path.empty() && options.memory != Memory::host;
  if (options_.bar_address == 0) {
    return may && device.capabilities().bus_memory && !options_.emulation;
  }
  if (!may) {
    refuse("{}: the BAR's address is for a ring in device memory; give only one of the two",
           name());
  }
  return true;  // A device that cannot says so.
}

std::size_t Board::ring_bytes() const {
  return round_up(ring_.count * ring_.stride, kRingAlignment);
}

void Board::place_memory(const Device& device, const Options& options) {
  const Memory memory =
      device.capabilities().host_memory ? Memory::host : options.memory.value_or(Memory::host);
  const std::size_t bytes = ring_bytes();
  if (options_.memory_path.empty()) {
    const Buffer room = allocate_for_pages(
        ring_.count, [&] { return device.allocate(bytes + kRingAlignment, memory); });
    const auto start = std::bit_cast<std::uintptr_t>(room.data());
    ring_.pages = room.view(round_up(start, kRingAlignment) - start, bytes);
    status_ = device.allocate(kStatusBytes, Memory::host);
    ring_bus_address_ = bus_address_of(ring_.pages);
    status_bus_address_ = bus_address_of(status_);
  } else {
    const OpenFile file = open_file(options_.memory_path);
    if (memory == Memory::device || file.size_bytes < bytes + kStatusBytes) {
      refuse("{}: {} must be {} bytes of host memory, to hold {} pages and the marker", name(),
             options_.memory_path, bytes + kStatusBytes, ring_.count);
    }
    const Buffer all =
        memory_mapping_.emplace(file.descriptor, bytes + kStatusBytes, options_.memory_path)
            .wrap(device);
    ring_.pages = all.view(0, bytes);
    status_ = all.view(bytes, kStatusBytes);
    ring_bus_address_ = bus_address_of(all);
    status_bus_address_ = ring_bus_address_ + bytes;
  }
  ring_.marker = status_.view(0, sizeof(uint64_t));
  marker_bus_address_ = status_bus_address_;
}

void Board::place_on_bus(const Device& device) {
  const BusMemory memory = device.allocate_on_bus(ring_bytes() + kStatusBytes);
  ring_.pages = memory.buffer.view(0, ring_bytes());
  ring_.bus_marker = memory.marker;
  status_ = memory.buffer.view(ring_bytes(), kStatusBytes);
  ring_bus_address_ = memory.address;
  status_bus_address_ = memory.address + ring_bytes();
  marker_bus_address_ = memory.marker_address;
  if (options_.bar_address != 0) {
    ring_.receipt_offset_bytes = options_.registers.free_page;
    ring_.receipt =
        device.wrap_on_bus(options_.bar_address, ring_.receipt_offset_bytes + sizeof(uint64_t));
  }
}

void Board::make_emulator(const Device& device, const Options& options) {
  ring_.notes = device.allocate(ring_.count * sizeof(abi::PageNote), Memory::host);
  Emulator::Setup setup{
      .bar = bar_,
      .registers = options_.registers,
      .windows = {{ring_bus_address_, ring_.pages}, {status_bus_address_, status_}},
      .pages_per_second = options_.emulation->pages_per_second,
      .drops = options.overflow == Overflow::drop,
      .count = options.count,
      .notes = ring_.notes.host_span<abi::PageNote>().data()};
  if (ring_.bus_marker) {
    setup.windows.push_back(
        {marker_bus_address_, device.wrap_on_bus(marker_bus_address_, sizeof(uint64_t))});
  }
  emulator_.emplace(device, std::move(setup));
}

uint64_t Board::bus_address_of(const Buffer& buffer) const {
  const uint64_t address = options_.bus_address ? options_.bus_address(buffer)
                                                : std::bit_cast<std::uintptr_t>(buffer.data());
  if (address == 0) {
    refuse("{}: 0 is no bus address for the ring", name());
  }
  return address;
}

template <class Word>
void Board::write(std::size_t offset, Word value) {
  if (emulator_) {
    emulator_->write(offset, value);
  } else {
    // A release, not a sequential store, which x86 makes with a locked read and write.
    bar_.at<Word>(offset).store(value, std::memory_order_release);
  }
  pause(options_.write_pause);
}

void Board::pause(std::chrono::nanoseconds time) {
  if (emulator_) {
    emulator_->pause(time);
    return;
  }
  // Writes over PCIe may be delayed, and a read returns only after them.
  static_cast<void>(bar_.at<uint32_t>(options_.registers.run).load());
  std::this_thread::sleep_for(time);
}

void Board::stop_engine() {
  write(options_.registers.run, uint32_t{0});
  pause(options_.reset_pause);
}

void Board::reset_engine() {
  for (const uint32_t level : {1, 0}) {
    write(options_.registers.reset, level);
    pause(options_.reset_pause);
  }
}

void Board::set_up_engine() {
  const Registers& at = options_.registers;
  for (const auto& [offset, value] : options_.startup) {
    write(offset, value);
  }
  const auto write_default = [&](std::size_t offset, std::size_t value) {
    if (!startup_value(options_, offset)) {
      write(offset, static_cast<uint32_t>(value));
    }
  };
  write_default(at.packet_words, options_.address_flag | options_.packet_bytes / sizeof(uint32_t));
  write_default(at.page_packets, options_.page_bytes / options_.packet_bytes);
  write_default(at.progress_pages, 1);
  write(at.progress_address, uint64_t{status_bus_address_ + kProgressOffset});
  write(at.marker_address, marker_bus_address_);
  for (std::size_t page = 0; page < ring_.count; ++page) {
    write(at.free_page, receipt_for(page));
  }
}

uint64_t Board::receipt_for(uint64_t page) const {
  return ring_bus_address_ + page % ring_.count * ring_.stride;
}

void Board::start() {
  if (ring_.published() != 0) {
    throw Error(
        ErrorCode::system,
        fmt::format("{}: its marker is not 0 before the start, so the GPU cannot clear it or "
                    "something else writes it; put the ring in host memory",
                    name()));
  }
  state_ = State::running;
  write(options_.registers.run, uint32_t{1});
}

void Board::halt() noexcept {
  if (state_ == State::running) {
    state_ = State::stopped;
    warn_of_failure([this] { stop_engine(); });
  }
}

/// The reset makes the engine forget the ring's addresses, before that memory is freed.
void Board::close() noexcept {
  halt();
  if (std::exchange(state_, State::closed) != State::stopped) {
    return;
  }
  warn_of_failure([this] { check_progress(); });
  warn_of_failure([this] {
    for (const auto& [offset, value] : options_.shutdown) {
      write(offset, value);
    }
    pause(options_.reset_pause);
    reset_engine();
  });
}

void Board::warn_of_failure(const std::function<void()>& step) noexcept {
  try {
    step();
  } catch (const Error& error) {
    warnings_->give(error.what());
  }
}

/// The marker counts pages, and we take them to fill the ring in turn. The engine's own record of
/// the last one shows whether they did.
void Board::check_progress() const {
  Progress progress{};
  status_.view(kProgressOffset, sizeof progress).download(std::span(&progress, 1));
  const uint64_t pages = emulator_ ? emulator_->filled_pages() : ring_.published();
  const bool is_current =
      startup_value(options_, options_.registers.progress_pages).value_or(1) == 1;
  if (is_current && progress.last_page != 0 && progress.last_page != receipt_for(pages - 1)) {
    refuse(
        "{}: the engine's last page was at {:#x}, which does not suit its count of {}; it has "
        "skipped a free page, so pages may be stale or out of order",
        name(), progress.last_page, pages);
  }
}

bool Board::ended() {
  if (ring_.bus_marker && ring_.bus_marker->value() >= kMaxBusPages) {
    throw Error(
        ErrorCode::task_failed,
        fmt::format("{}: its marker of 32 bits is used up; start the stream again", name()));
  }
  return emulator_ && emulator_->finished() &&
         (!ring_.bus_marker || ring_.bus_marker->value() >= emulator_->filled_pages());
}

uint64_t Board::dropped() const { return emulator_ ? emulator_->lost_pages() : 0; }

bool Board::live() const { return !options_.emulation || options_.emulation->pages_per_second > 0; }

}  // namespace detail

std::shared_ptr<Source> open_board(BoardOptions options) {
  return std::make_shared<detail::Board>(std::move(options));
}

}  // namespace ringlane::stream

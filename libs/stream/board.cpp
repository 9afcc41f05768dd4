#include "stream/board.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace ringlane::stream {
namespace detail {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr std::size_t kPlainBarBytes = 4096;
/// A multiple of any host's page size, as a dma-buf must be.
constexpr std::size_t kRingAlignment = std::size_t{64} << 10U;
/// The marker has a cache line to itself, since the device polls it.
constexpr std::size_t kProgressOffset = 128;
constexpr std::size_t kSteadyOffset = 256;
constexpr std::size_t kStatusBytes = 4096;
/// Ring::bus_marker has 32 bits, and a board may be a whole ring ahead of what was seen of it.
constexpr uint64_t kMaxBusPages = (uint64_t{1} << 32U) - 2 * kMaxPages;
constexpr std::chrono::milliseconds kResetTime{1};
constexpr std::int64_t kEmulatorPatienceNs = 10'000'000'000;

struct OpenFile {
  OwnedDescriptor descriptor;
  std::size_t size_bytes;  // A device does not say, so it is taken at its word.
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
  if (options_.packet_bytes == 0) {
    options_.packet_bytes = options_.page_bytes;
  }
  if (options_.path.empty()) {
    options_.emulation = options_.emulation.value_or(Emulation{});
    check_options(kPlainBarBytes);
    return;
  }
  const OpenFile file = open_file(options_.path);
  if (options_.emulation && !file.ordinary) {
    refuse("{}: the emulator can stand only behind an ordinary file", name());
  }
  const std::size_t used_bytes = check_options(file.size_bytes);
  if (!options_.emulation && !options_.bus_address && options_.bar_address == 0) {
    refuse("{}: a board must be told the ring's bus address; give one, or use the emulator",
           name());
  }
  bar_mapping_.emplace(file.descriptor, used_bytes, name());
}

std::string Board::name() const {
  return options_.path.empty() ? "emulator" : "pci:" + options_.path;
}

std::size_t Board::check_options(std::size_t bar_bytes) const {
  const std::size_t page_bytes = options_.page_bytes;
  if (page_bytes == 0 || page_bytes > kMaxPageBytes) {
    refuse("{}: a page cannot have {} bytes; use from {} to {}", name(), page_bytes,
           sizeof(uint32_t), kMaxPageBytes);
  }
  if (options_.packet_bytes % sizeof(uint32_t) != 0 || page_bytes % options_.packet_bytes != 0) {
    refuse("{}: a page of {} bytes is not a whole number of packets of whole 32-bit words", name(),
           page_bytes);
  }
  if (const double rate = options_.emulation.value_or(Emulation{}).pages_per_second;
      !std::isfinite(rate) || rate < 0) {
    refuse("{}: it cannot make {} pages a second; give 0 or more", name(), rate);
  }
  std::size_t end = 0;
  const auto check = [&](std::size_t offset, std::size_t width) {
    if (offset % width != 0 || offset >= bar_bytes || width > bar_bytes - offset) {
      refuse("{}: a register of {} bytes at {:#x} is not aligned, or not within its {} bytes",
             name(), width, offset, bar_bytes);
    }
    end = std::max(end, offset + width);
  };
  std::vector<std::size_t> words;
  const Registers& at = options_.registers;
  for (const std::size_t offset :
       {at.reset, at.run, at.packet_words, at.page_packets, at.ticks, at.progress_pages}) {
    check(offset, sizeof(uint32_t));
    words.push_back(offset);
  }
  for (const std::size_t offset : {at.free_page, at.progress_address, at.marker_address}) {
    check(offset, sizeof(uint64_t));
    words.insert(words.end(), {offset, offset + sizeof(uint32_t)});
  }
  std::ranges::sort(words);
  if (const auto twice = std::ranges::adjacent_find(words); twice != words.end()) {
    refuse("{}: two registers overlap at {:#x}; give each an offset of its own", name(), *twice);
  }
  for (const RegisterWrite& write : options_.startup) {
    check(write.offset, sizeof(uint32_t));
  }
  return end;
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
  bar_.at<uint32_t>(options_.registers.run).store(0, std::memory_order_release);
  ring_.count = options.pages;
  ring_.stride = round_up(options_.page_bytes, kPageAlignment);
  ring_.receipt = registers_.view(options_.registers.free_page, sizeof(uint64_t));
  goes_on_bus(device, options) ? place_on_bus(device) : place_memory(device, options);
  if (options_.emulation) {
    start_emulator(device, options);
  }
  reset();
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
    const Buffer room = allocate_for_pages(device, ring_.count, bytes + kRingAlignment, memory);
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

void Board::start_emulator(const Device& device, const Options& options) {
  ring_.notes = device.allocate(ring_.count * sizeof(abi::PageNote), Memory::host);
  Emulator::Setup setup{
      .bar = bar_,
      .registers = options_.registers,
      .windows = {{ring_bus_address_, ring_.pages}, {status_bus_address_, status_}},
      .pages_per_second = options_.emulation->pages_per_second,
      .drops = options.overflow == Overflow::drop,
      .count = options.count,
      .notes = ring_.notes.host_span<abi::PageNote>().data(),
      .steady = nullptr};
  if (!ring_.bus_marker) {
    ring_.steady = status_.view(kSteadyOffset, sizeof(uint64_t));
    setup.steady = ring_.steady.host_span<uint64_t>().data();
  } else {
    setup.windows.push_back(
        {marker_bus_address_, device.wrap_on_bus(marker_bus_address_, sizeof(uint64_t))});
    if (setup.drops) {  // No page is called steady, as that word would overtake the marker.
      ring_.steady = device.allocate(sizeof(uint64_t), Memory::host);
      ring_.steady.fill(uint64_t{0});
    }
  }
  emulator_.emplace(std::move(setup));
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
void Board::flush(std::size_t offset) const {
  const std::int64_t start_ns = monotonic_ns();
  for (Pacer pacer; emulator_ && bar_.at<Word>(offset).load() != 0; pacer.pause()) {
    if (emulator_->finished() || monotonic_ns() - start_ns > kEmulatorPatienceNs) {
      throw Error(ErrorCode::timeout,
                  fmt::format("{}: the engine did not take the write to {:#x}", name(), offset));
    }
  }
}

// These are releases, not sequential stores, which x86 makes with a locked read and write.
void Board::reset() {
  const Registers& at = options_.registers;
  const auto write = [&]<class Word>(std::size_t offset, Word value) {
    bar_.at<Word>(offset).store(value, std::memory_order_release);
  };
  write(at.run, uint32_t{0});
  write(at.reset, uint32_t{1});
  flush<uint32_t>(at.reset);
  std::this_thread::sleep_for(kResetTime);
  write(at.reset, uint32_t{0});
  write_words(status_, std::vector<uint64_t>(kStatusBytes / sizeof(uint64_t)));
  for (const auto& [offset, value] : options_.startup) {
    write(offset, value);
  }
  write(at.packet_words, static_cast<uint32_t>(options_.packet_bytes / sizeof(uint32_t)));
  write(at.page_packets, static_cast<uint32_t>(options_.page_bytes / options_.packet_bytes));
  write(at.progress_address, uint64_t{status_bus_address_ + kProgressOffset});
  write(at.progress_pages, static_cast<uint32_t>(ring_.count));
  write(at.marker_address, marker_bus_address_);
  for (std::size_t page = 0; page < ring_.count; ++page) {
    write(at.free_page, receipt_for(page));
    flush<uint64_t>(at.free_page);
  }
}

uint64_t Board::receipt_for(uint64_t page) const {
  return ring_bus_address_ + page % ring_.count * ring_.stride;
}

void Board::start() {
  bar_.at<uint32_t>(options_.registers.run).store(1, std::memory_order_release);
}

void Board::halt() noexcept {
  if (emulator_) {
    emulator_->power_off();
  }
  if (registers_.size_bytes() != 0) {
    const auto run = bar_.at<uint32_t>(options_.registers.run);
    run.store(0, std::memory_order_release);
    static_cast<void>(run.load());  // A read over PCIe returns after the writes before it.
  }
}

bool Board::ended() {
  if (ring_.bus_marker && ring_.bus_marker->value() >= kMaxBusPages) {
    throw Error(
        ErrorCode::task_failed,
        fmt::format("{}: its marker of 32 bits is used up; start the stream again", name()));
  }
  return emulator_ && emulator_->finished() &&
         (!ring_.bus_marker || ring_.bus_marker->value() >= progress().filled_pages);
}

Progress Board::progress() const {
  Progress now{};
  status_.view(kProgressOffset, sizeof now).download(std::span(&now, 1));
  return now;
}

uint64_t Board::dropped() const { return emulator_ ? progress().lost_pages : 0; }

}  // namespace detail

std::size_t& Registers::named(std::string_view name) {
  const std::initializer_list<std::pair<std::string_view, std::size_t*>> members{
      {"reset", &reset},
      {"run", &run},
      {"packet_words", &packet_words},
      {"page_packets", &page_packets},
      {"ticks", &ticks},
      {"free_page", &free_page},
      {"progress_address", &progress_address},
      {"progress_pages", &progress_pages},
      {"marker_address", &marker_address}};
  std::string choices;
  for (const auto& [known, offset] : members) {
    if (known == name) {
      return *offset;
    }
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", known);
  }
  detail::refuse("a board has no register '{}'; choose from {}", name, choices);
}

std::shared_ptr<Source> open_board(BoardOptions options) {
  return std::make_shared<detail::Board>(std::move(options));
}

}  // namespace ringlane::stream

// Sources whose ring another process or a board fills. A thread watches their marker, and the
// stages read each page where it lies. Such a source is the only one of its pipeline.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ringlane/buffer.hpp>
#include <ringlane/stream/producer.hpp>
#include <ringlane/time.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::stream {

/// The ring that another process makes with <ringlane/stream/shm.h>, which also sets the number and
/// size of its pages. Waits up to `timeout` for it to appear. Throws Error if it is malformed.
std::shared_ptr<Source> open_shm(const std::string& name,
                                 Timeout timeout = std::chrono::seconds(10));

/// Byte offsets into a board's BAR, by default those of KIT's DMA engine. Those that take an
/// address have 64 bits, and the others 32.
struct Registers {
  std::size_t reset = 0x00;
  std::size_t run = 0x04;
  std::size_t packet_words = 0x0C;
  std::size_t page_packets = 0x10;
  std::size_t ticks = 0x20;  ///< Of 4 ns.
  std::size_t free_page = 0x50;
  std::size_t progress_address = 0x58;
  std::size_t progress_pages = 0x60;
  std::size_t marker_address = 0x70;

  /// The member of that name. Throws Error, with the choices, if there is none.
  std::size_t& named(std::string_view name);
  /// Moves one, as in "free_page=0x150". Throws Error.
  void assign(std::string_view text);
};

struct RegisterWrite {
  std::size_t offset = 0;
  std::uint32_t value = 0;

  /// "OFFSET=VALUE". Throws Error.
  static RegisterWrite parse(std::string_view text);
};

/// The emulator's pattern: 32-bit word i of the page with sequence number s is s x words + i,
/// modulo 2^32, where a page has `words` of them.
struct Emulation {
  double pages_per_second = 0;  ///< With 0, a page as soon as one is free.
};

struct BoardOptions {
  /// The BAR to map, such as /sys/bus/pci/devices/0000:17:00.0/resource0. With none, the registers
  /// are plain memory with the emulator behind them.
  std::string path{};
  /// Puts the emulator behind the registers. `path` must then be an ordinary file, or empty.
  std::optional<Emulation> emulation{};
  std::size_t page_bytes = 4096;  ///< A multiple of packet_bytes.
  /// A PCIe packet's: a power of two, within what the link allows. With 0, 256, or the largest
  /// power of two below that which divides the page.
  std::size_t packet_bytes = 0;
  Registers registers{};
  /// Made after the reset. One to `packet_words`, `page_packets` or `progress_pages` is made in
  /// place of the driver's own.
  std::vector<RegisterWrite> startup{};
  /// A file that maps memory which the board can reach, to hold the ring and then the marker. With
  /// none, the pipeline allocates them.
  std::string memory_path{};
  /// The address at which the board finds a buffer: all of `memory_path`, or else the ring and then
  /// the marker's. A board's driver can take the ring as Buffer::export_dma_buf. A board needs it,
  /// or `bar_address`.
  std::function<std::uint64_t(const Buffer&)> bus_address{};
  /// Where the device finds the BAR on the bus, so that it writes `free_page` itself. It needs
  /// Capabilities::bus_memory. With that, a board's ring and marker come from
  /// Device::allocate_on_bus, unless `memory_path` or Options::memory puts them on the host. The
  /// emulator's do only if this is given.
  std::uint64_t bar_address = 0;

  std::vector<RegisterWrite> shutdown{};  ///< Made once the engine has stopped, before its reset.
  /// The bit of `packet_words` that turns on 64-bit addresses. KIT's DirectGMA program sets this
  /// one, and pcitool's driver 0x8000.
  std::uint32_t address_flag = 0x80000;
  std::chrono::nanoseconds reset_pause = std::chrono::milliseconds(100);  ///< Around each edge.
  std::chrono::nanoseconds write_pause = std::chrono::microseconds(100);  ///< After each write.
};

/// A DMA engine, real or emulated. Throws Error if the options or the file do not suit.
std::shared_ptr<Source> open_board(BoardOptions options = {});

}  // namespace ringlane::stream

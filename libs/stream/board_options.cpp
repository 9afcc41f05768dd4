// Reading and checking a board's options.
#include "stream/board_options.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "stream/dma_engine.hpp"
#include "stream/support.hpp"

namespace ringlane::stream {
namespace detail {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr std::size_t kUsualPacketBytes = 256;
constexpr std::size_t kMaxPciePacketBytes = 4096;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// The two sides of "LEFT=RIGHT". Without the sign, the second is empty.
std::pair<std::string_view, std::string_view> sides_of(std::string_view text) {
  const std::size_t sign = std::min(text.find('='), text.size());
  return {trimmed(text.substr(0, sign)), trimmed(text.substr(std::min(sign + 1, text.size())))};
}

template <class Number>
Number number_in(std::string_view text, std::string_view whole, std::string_view form) {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  text.remove_prefix(hexadecimal ? 2 : 0);
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, hexadecimal ? 16 : 10);
  if (stop != end || error != std::errc()) {
    refuse("'{}' is not {}", whole, form);
  }
  return number;
}

void settle_packets(BoardOptions& options, const std::string& name) {
  const std::size_t page_bytes = options.page_bytes;
  if (page_bytes == 0 || page_bytes > kMaxPageBytes) {
    refuse("{}: a page cannot have {} bytes; use from {} to {}", name, page_bytes, sizeof(uint32_t),
           kMaxPageBytes);
  }
  const std::optional<uint32_t> words = startup_value(options, options.registers.packet_words);
  const std::optional<uint32_t> packets = startup_value(options, options.registers.page_packets);
  std::size_t& packet_bytes = options.packet_bytes;
  if (packet_bytes == 0) {
    packet_bytes = words                      ? (*words & kPacketWordsMask) * sizeof(uint32_t)
                   : packets.value_or(0) != 0 ? page_bytes / *packets
                                              : std::gcd(page_bytes, kUsualPacketBytes);
  }
  if (packet_bytes < sizeof(uint32_t) || page_bytes % packet_bytes != 0) {
    refuse("{}: a page of {} bytes is not a whole number of packets of whole 32-bit words", name,
           page_bytes);
  }
  if (!std::has_single_bit(packet_bytes) || packet_bytes > kMaxPciePacketBytes) {
    refuse("{}: a PCIe packet cannot have {} bytes; use a power of two, usually 128 or 256", name,
           packet_bytes);
  }
  if ((words && (*words & kPacketWordsMask) * sizeof(uint32_t) != packet_bytes) ||
      (packets && *packets != page_bytes / packet_bytes)) {
    refuse(
        "{}: the startup writes do not make a page of {} bytes from packets of {}; give the "
        "page's size that they make",
        name, page_bytes, packet_bytes);
  }
  if ((options.address_flag & kPacketWordsMask) != 0) {
    refuse("{}: the address flag {:#x} overlaps the packet's length; use 0x80000, 0x8000 or 0",
           name, options.address_flag);
  }
}

std::size_t check_registers(const BoardOptions& options, std::size_t bar_bytes,
                            const std::string& name) {
  std::size_t end = 0;
  const auto check = [&](std::size_t offset, std::size_t width) {
    if (offset % width != 0 || offset >= bar_bytes || width > bar_bytes - offset) {
      refuse("{}: a register of {} bytes at {:#x} is not aligned, or not within its {} bytes", name,
             width, offset, bar_bytes);
    }
    end = std::max(end, offset + width);
  };
  std::vector<std::size_t> words;
  const Registers& at = options.registers;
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
    refuse("{}: two registers overlap at {:#x}; give each an offset of its own", name, *twice);
  }
  std::erase_if(words, [&](std::size_t offset) {
    return offset == at.packet_words || offset == at.page_packets || offset == at.progress_pages ||
           offset == at.ticks;
  });
  for (const RegisterWrite& write : options.startup) {
    check(write.offset, sizeof(uint32_t));
    if (std::ranges::count(words, write.offset) != 0) {
      refuse("{}: the driver itself writes {:#x}; leave it out of the startup writes", name,
             write.offset);
    }
  }
  for (const RegisterWrite& write : options.shutdown) {
    check(write.offset, sizeof(uint32_t));
    if (write.offset == at.run && write.value != 0) {
      refuse("{}: a shutdown write cannot start the engine again", name);
    }
  }
  return end;
}

}  // namespace

std::size_t check_board_options(BoardOptions& options, std::size_t bar_bytes,
                                const std::string& name) {
  settle_packets(options, name);
  if (const double rate = options.emulation.value_or(Emulation{}).pages_per_second;
      !std::isfinite(rate) || rate < 0) {
    refuse("{}: it cannot make {} pages a second; give 0 or more", name, rate);
  }
  constexpr std::chrono::seconds kMaxPause{10};
  if (std::max(options.reset_pause, options.write_pause) > kMaxPause) {
    refuse("{}: a pause lasts from 1 ns to {} s", name, kMaxPause.count());
  }
  return check_registers(options, bar_bytes, name);
}

std::optional<uint32_t> startup_value(const BoardOptions& options, std::size_t offset) {
  std::optional<uint32_t> value;
  for (const RegisterWrite& write : options.startup) {
    value = write.offset == offset ? write.value : value;
  }
  return value;
}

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

void Registers::assign(std::string_view text) {
  const auto [name, offset] = detail::sides_of(text);
  const auto number =
      detail::number_in<std::size_t>(offset, text, "NAME=OFFSET, such as free_page=0x150");
  named(name) = number;
}

RegisterWrite RegisterWrite::parse(std::string_view text) {
  constexpr std::string_view kForm = "OFFSET=VALUE of 32 bits, such as 0x9000=1";
  const auto [offset, value] = detail::sides_of(text);
  return {detail::number_in<std::size_t>(offset, text, kForm),
          detail::number_in<std::uint32_t>(value, text, kForm)};
}

}  // namespace ringlane::stream

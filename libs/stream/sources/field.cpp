#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <ringlane/error.hpp>
#include <ringlane/stream/sources.hpp>

namespace ringlane::stream {
namespace {

constexpr std::uint64_t all_bits(std::size_t bytes) {
  return ~std::uint64_t{0} >> (64 - 8 * bytes);
}

/// The pieces between colons, in lower case and without the spaces around them.
std::vector<std::string> pieces_of(std::string_view text) {
  std::vector<std::string> pieces(1);
  for (const unsigned char letter : text) {
    if (letter == ':') {
      pieces.emplace_back();
    } else if (std::isspace(letter) == 0 || !pieces.back().empty()) {
      pieces.back() += static_cast<char>(std::tolower(letter));
    }
  }
  for (std::string& piece : pieces) {
    piece.erase(piece.find_last_not_of(" \t\r\n") + 1);
  }
  return pieces;
}

template <class T>
bool read_number(std::string_view text, T& value) {
  const bool hexadecimal = text.starts_with("0x");
  text.remove_prefix(hexadecimal ? 2 : 0);
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, hexadecimal ? 16 : 10);
  return error == std::errc{} && stop == end;
}

Field high_part(const Field& field) {
  return {field.high->offset, field.high->bytes, field.high->big_endian, field.high->mask};
}

std::uint64_t low_max(const Field& field) {
  return field.mask == 0 ? all_bits(field.bytes) : field.mask >> std::countr_zero(field.mask);
}

Field parse_one(std::string_view text) {
  std::vector<std::string> pieces = pieces_of(text);
  Field field;
  field.big_endian = std::erase(pieces, "be") > 0;
  if (!field.big_endian) {
    std::erase(pieces, "le");
  }
  const bool masked = pieces.size() == 3 && pieces[2].starts_with("0x") &&
                      read_number(pieces[2], field.mask) && field.mask != 0;
  if ((pieces.size() != 2 && !masked) || !read_number(pieces[0], field.offset) ||
      !read_number(pieces[1], field.bytes)) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("'{}' is not OFFSET:BYTES[:be][:0xMASK], such as 0:8 or 2:2:be:0x3fff", text));
  }
  return field;
}

}  // namespace

Field Field::parse(std::string_view text) {
  const std::size_t comma = text.find(',');
  Field field = parse_one(comma == std::string_view::npos ? text : text.substr(comma + 1));
  if (comma != std::string_view::npos) {
    const Field first = parse_one(text.substr(0, comma));
    field.high = {first.offset, first.bytes, first.big_endian, first.mask};
  }
  field.check();
  return field;
}

void Field::check() const {
  const auto refuse = [&](std::string_view cause) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the field {}:{} {}", offset, bytes, cause));
  };
  if (bytes < 1 || bytes > 8) {
    refuse("must have 1 to 8 bytes");
  }
  if (offset >= kMaxPageBytes) {
    refuse("lies beyond any packet");
  }
  if (mask > all_bits(bytes)) {
    refuse(fmt::format("is narrower than its mask {:#x}", mask));
  }
  if ((low_max(*this) & (low_max(*this) + 1)) != 0) {
    refuse(fmt::format("has the mask {:#x}, which is not one run of bits", mask));
  }
  if (high) {
    high_part(*this).check();
    if (std::bit_width(low_max(*this)) + std::bit_width(high_part(*this).max()) > 64) {
      refuse("has more than 64 bits with its high part; mask some of them off");
    }
  }
}

std::optional<std::uint64_t> Field::read(std::span<const std::byte> packet) const {
  if (packet.size() < end_bytes()) {
    return std::nullopt;
  }
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes; ++i) {
    value = value << 8U |
            std::to_integer<std::uint64_t>(packet[offset + (big_endian ? i : bytes - 1 - i)]);
  }
  value = mask == 0 ? value : (value & mask) >> std::countr_zero(mask);
  return high ? *high_part(*this).read(packet) << std::bit_width(low_max(*this)) | value : value;
}

std::uint64_t Field::max() const {
  const std::uint64_t low = low_max(*this);
  return high ? high_part(*this).max() << std::bit_width(low) | low : low;
}

std::size_t Field::end_bytes() const {
  return std::max(offset + bytes, high ? high->offset + high->bytes : 0);
}

}  // namespace ringlane::stream

#include "io/hdf5/superblock.hpp"

#include <bit>

namespace ringlane::io::h5 {
namespace {

constexpr std::size_t kVersionAt = 8;
constexpr std::size_t kAddressSizeAt = 9;
constexpr std::size_t kFlagsAt = 11;
constexpr std::size_t kEndOfFileAt = 28;
constexpr std::size_t kChecksumAt = 44;

std::uint64_t get(const Superblock::Bytes& bytes, std::size_t at, std::size_t width) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < width; ++i) {
    value |= std::uint64_t{bytes[at + i]} << (8 * i);
  }
  return value;
}

void put(Superblock::Bytes& bytes, std::size_t at, std::size_t width, std::uint64_t value) {
  for (std::size_t i = 0; i < width; ++i) {
    bytes[at + i] = static_cast<std::uint8_t>(value >> (8 * i));
  }
}

/// Jenkins's lookup3 of the bytes before the checksum, as the format prescribes. Three words take
/// in 12 bytes at a time, and are mixed in turn.
std::uint32_t checksum_of(const Superblock::Bytes& bytes) {
  constexpr std::size_t kBlockBytes = 12;
  constexpr std::uint32_t kStart = 0xDEADBEEF + kChecksumAt;
  std::array<std::uint32_t, 3> words{kStart, kStart, kStart};
  const auto word = [&](std::size_t turn) -> std::uint32_t& { return words[turn % 3]; };
  for (std::size_t at = 0; at < kChecksumAt; at += 4) {
    if (at != 0 && at % kBlockBytes == 0) {
      for (std::size_t turn = 0; const int rotation : {4, 6, 8, 16, 19, 4}) {
        word(turn) = (word(turn) - word(turn + 2)) ^ std::rotl(word(turn + 2), rotation);
        word(turn + 2) += word(turn + 1);
        ++turn;
      }
    }
    word(at / 4) += static_cast<std::uint32_t>(get(bytes, at, 4));
  }
  for (std::size_t turn = 2; const int rotation : {14, 11, 25, 16, 4, 14, 24}) {
    word(turn) = (word(turn) ^ word(turn + 2)) - std::rotl(word(turn + 2), rotation);
    ++turn;
  }
  return words[2];
}

}  // namespace

bool Superblock::is_valid() const {
  return bytes_[kVersionAt] == 3 && bytes_[kAddressSizeAt] == 8 &&
         get(bytes_, kChecksumAt, 4) == checksum_of(bytes_);
}

std::uint64_t Superblock::end_of_file() const { return get(bytes_, kEndOfFileAt, 8); }

void Superblock::mark_closed(std::uint64_t end_of_file) {
  bytes_[kFlagsAt] = 0;
  put(bytes_, kEndOfFileAt, 8, end_of_file);
  put(bytes_, kChecksumAt, 4, checksum_of(bytes_));
}

}  // namespace ringlane::io::h5
